import numpy as np
import pytest
from PIL import Image

import scene_lib as sl
from scene_lib.book.experiments.typicality import compute_kernel_row_sums, sort_by_typicality
from scene_lib.data.scene import MemoryScene
from scene_lib.features.colour import ColourHistogram


def test_kernel_row_sums_match_the_formula():
    vectors = 100 + np.random.default_rng(0).normal(size=(6, 4))
    total_variance = vectors.var(0).sum()
    expected = [sum(np.exp(-np.sum((x - y) ** 2) / total_variance) for y in vectors) for x in vectors]
    np.testing.assert_allclose(compute_kernel_row_sums(vectors), expected, rtol=1e-4)
    assert compute_kernel_row_sums(np.ones((3, 2))).tolist() == [3, 3, 3]


def test_class_outlier_is_least_typical_even_if_common_in_other_classes():
    colours = [("sea", "red"), ("sea", "blue"), ("sea", "blue"), *[("fire", "red")] * 5]
    scenes = sl.Scenes(
        MemoryScene(name=colour, label=label, rgb_image=Image.new("RGB", (2, 2), colour)) for label, colour in colours
    )
    assert [scene.name for scene in sort_by_typicality(ColourHistogram(size=2), scenes, "sea")] == [
        "blue",
        "blue",
        "red",
    ]
    with pytest.raises(sl.InputError, match="no class 'sky'"):
        sort_by_typicality(ColourHistogram(), scenes, "sky")
