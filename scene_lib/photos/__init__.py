"""Workflows for a user's images: method selection, label auditing, training and prediction."""

DEFAULT_METHOD = "dinov2-probe"
