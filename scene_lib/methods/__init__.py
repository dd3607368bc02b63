"""The methods: short recipes that compose the library's steps, one module for each section of the survey.

A recipe is a function that builds a method's pipeline. The survey is Zeng et al. (2021), "Deep Learning for Scene
Classification".
"""
