"""Saving and loading models, and migrating the names that models and records store.

A record is the stored JSON result of evaluating a method.
"""
