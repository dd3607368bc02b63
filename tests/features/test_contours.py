import numpy as np
import pytest
from skimage.draw import line

from scene_lib.features.contours import compute_salience


def draw_segments(*segments):
    contours = np.zeros((101, 101), bool)
    for segment in segments:
        contours[line(*segment)] = True
    return contours


@pytest.mark.parametrize("gap", [8, 30])
def test_salience_of_parallel_lines_depends_on_their_gap(gap):
    ribbon, separation = compute_salience(draw_segments((0, 30, 100, 30), (0, 30 + gap, 100, 30 + gap)))[:, 50, 30]
    assert (ribbon, separation) == pytest.approx((1, 1 - 2 / gap), abs=0.01)


def test_ribbon_symmetry_of_wedge_depends_on_radius_slope():
    # The arms are at a right angle, so the radius grows by sin 45° along the axis.
    ribbon = compute_salience(draw_segments((0, 0, 0, 100), (0, 0, 100, 0)))[0, 0, 50]
    assert ribbon == pytest.approx((1.5**-0.5 - 0.5**0.5) / (1 - 0.5**0.5), abs=0.02)


def test_salience_is_zero_off_contours():
    contours = draw_segments((10, 10, 90, 20), (10, 40, 90, 70))
    assert not compute_salience(contours)[:, ~contours].any()
    assert not compute_salience(draw_segments()).any()
