"""The recipes on colour, texture and GIST, on stripes whose orientation and tint are independent."""

from itertools import product

import numpy as np
import pytest
import torch

from scene_lib.classifiers import LogisticRegression

# The channel offsets have the same sum, so both tints give the same greyscale image.
TINTS = {"red": (40, 0, -40), "blue": (-40, 0, 40)}
ORIENTATIONS = ("vertical", "horizontal")


def make_stripes(orientation, tint, rng):
    wave = np.tile(128 + 60 * np.sin(np.arange(64) + rng.uniform(0, 6)), (64, 1)).round()
    return ((wave if orientation == "vertical" else wave.T)[..., None] + TINTS[tint]).astype(np.uint8)


def measure_accuracy(model, compute_label):
    """Return the test accuracy on stripes that are labelled by `compute_label(orientation, tint)`."""
    rng, attributes = np.random.default_rng(0), list(product(ORIENTATIONS, TINTS)) * 16
    images, labels = [make_stripes(*pair, rng) for pair in attributes], [compute_label(*pair) for pair in attributes]
    return model.fit(images[:32], labels[:32]).score(images[32:], labels[32:])


def measure_layout_accuracy(model, first, second):
    """Return the test accuracy at predicting which of two `(orientation, tint)` textures is the top half."""
    rng, labels = np.random.default_rng(0), [0, 1] * 20
    layouts = (first, second), (second, first)
    images = [np.vstack([make_stripes(*texture, rng)[:32] for texture in layouts[label]]) for label in labels]
    return model.fit(images[:20], labels[:20]).score(images[20:], labels[20:])


@pytest.mark.mechanism("gist", {"blocks": 1})
@pytest.mark.mechanism("gist-mlp", {"gist__blocks": 1})
def test_gist_distinguishes_layouts_of_the_same_textures(model):
    assert measure_layout_accuracy(model, ("vertical", "red"), ("horizontal", "red")) >= 0.95


@pytest.mark.mechanism("hsv-grid-knn", {"cells": 1})
@pytest.mark.mechanism("grid-rgb", {"cells": 1}, cells=4)
def test_grid_distinguishes_layouts_of_the_same_colours(model):
    assert measure_layout_accuracy(model, ("vertical", "red"), ("vertical", "blue")) == 1


@pytest.mark.mechanism("gist-mlp", {"perceptron": LogisticRegression()}, hidden=64)
@pytest.mark.mechanism("grid-rgb", {"perceptron": LogisticRegression()}, hidden=64)
def test_perceptron_separates_classes_that_no_hyperplane_separates(model):
    bits = torch.tensor([[0, 0], [0, 1], [1, 0], [1, 1]]).repeat(6, 1)
    vectors, labels = bits + 0.02 * torch.randn(24, 2), (bits[:, 0] ^ bits[:, 1]).numpy()
    assert model[-1].fit(vectors, labels).score(vectors, labels) == 1


@pytest.mark.mechanism("colour-histogram")
def test_colour_histogram_encodes_tint_and_not_orientation(tiny):
    assert measure_accuracy(tiny("colour-histogram"), lambda _, tint: tint) == 1
    assert measure_accuracy(tiny("colour-histogram", space="hsv"), lambda _, tint: tint) == 1
    assert measure_accuracy(tiny("colour-histogram"), lambda orientation, _: orientation) < 0.75


@pytest.mark.mechanism("gist-colour", {"weight": 0}, {"join__weights": {"gist": 0}})
@pytest.mark.mechanism("colour-texture-svm", {"join__weights": {"colour": 0}}, {"join__weights": {"texture": 0}})
@pytest.mark.mechanism("hsv-grid-knn")
def test_combined_descriptor_encodes_both_orientation_and_tint(model):
    assert measure_accuracy(model, "{} {}".format) == 1
