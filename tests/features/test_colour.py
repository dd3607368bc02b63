import colorsys

import numpy as np
import pytest
from PIL import Image

import scene_lib as sl
from scene_lib.features.colour import ColourHistogram


@pytest.mark.parametrize("bins", [1, 7, 10, 256])
def test_colour_histogram_matches_numpy(bins):
    images = list(np.random.default_rng(0).integers(0, 256, (5, 32, 32, 3), dtype=np.uint8))
    expected = [[np.histogram(image[..., c], bins, (0, 256))[0] / 32**2 for c in range(3)] for image in images]
    np.testing.assert_allclose(ColourHistogram(bins, size=32).transform(images), np.reshape(expected, (5, -1)))


@pytest.mark.parametrize("colour", [(200, 30, 90), (10, 140, 60), (60, 70, 240)])
def test_colour_histogram_bins_hue_saturation_and_value(colour):
    image = Image.new("RGB", (5, 3), colour)
    # Cache the RGB result first: it must not be returned for HSV.
    ColourHistogram().transform([image])
    actual = ColourHistogram(space="hsv").transform([image]).view(3, 10)
    levels = [int(10 * value) for value in colorsys.rgb_to_hsv(*np.divide(colour, 255))]
    np.testing.assert_array_equal(actual, np.eye(10)[levels])


def test_colour_histogram_of_grey_file_has_three_equal_channels(tmp_path):
    Image.fromarray(np.repeat(np.uint8([[0, 0, 0, 255]]), 4, 0)).save(tmp_path / "grey.png")
    actual = ColourHistogram(size=4).transform([tmp_path / "grey.png"])
    assert actual.view(3, 10).tolist() == [[0.75, *[0] * 8, 0.25]] * 3


@pytest.mark.parametrize("parameters", [{"bins": 0}, {"bins": 257}, {"bins": 2.5}, {"space": "lab"}, {"size": 0}])
def test_colour_histogram_error_names_invalid_parameter(parameters):
    with pytest.raises(sl.InputError, match=next(iter(parameters))):
        ColourHistogram(**parameters).transform([Image.new("RGB", (4, 4))])
