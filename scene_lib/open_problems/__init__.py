"""Experiments on the survey's open problems. Each scores a baseline and a mitigation on the same test images.

The survey is Zeng et al. (2021), "Deep Learning for Scene Classification".
"""
