"""Each handcrafted descriptor against its naive formula or scikit-image."""

import itertools
import math

import numpy as np
import pytest
import torch
from PIL import Image
from skimage import data, feature

from scene_lib.features.centrist import Centrist, compute_census_transform
from scene_lib.features.descriptor import Descriptor, DescriptorExtractor
from scene_lib.features.hog import HOG, compute_cell_histograms
from scene_lib.features.lbp import LBP, build_uniform_bins, compute_lbp_codes
from scene_lib.features.otc import OTC, compute_texture_curves
from scene_lib.features.tiny_image import TinyImage
from scene_lib.runtime.errors import InputError

PHOTO = data.camera()[100:164, 200:264]


def make_random_pixels(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, dtype=np.uint8)


def to_batch(image):
    return torch.tensor(image, dtype=torch.float32)[None]


def test_descriptor_is_cached_by_class_and_parameters(monkeypatch):
    # The calls are recorded outside the descriptor, because its cache key covers the variables that it captures.
    batch_shapes, compute = [], DescriptorExtractor.compute_outputs

    def record_batch_shape(extractor, batch):
        batch_shapes.append(batch.shape)
        return compute(extractor, batch)

    monkeypatch.setattr(DescriptorExtractor, "compute_outputs", record_batch_shape)

    class Mean(Descriptor):
        def __init__(self, size=4, gain=1):
            self.size, self.gain = size, gain

        def compute(self, pixels):
            return self.gain * pixels.flatten(1).mean(1)

    class ColourMean(Mean):
        mode = "RGB"

    red = [Image.new("RGB", (9, 5), "red")]
    assert [step.transform(red).item() for step in (Mean(), Mean(), Mean(gain=2), ColourMean())] == [76, 76, 152, 85]
    assert batch_shapes == [(1, 4, 4), (1, 4, 4), (1, 4, 4, 3)]


def test_tiny_image_dot_product_equals_thumbnail_correlation():
    photos = [Image.fromarray(photo) for photo in (data.astronaut(), data.coffee())]
    thumbnails = [np.ravel(photo.resize((16, 16), Image.Resampling.BICUBIC)) for photo in photos]
    vectors = TinyImage().transform(photos)
    np.testing.assert_allclose(vectors @ vectors.T, np.corrcoef(thumbnails), atol=1e-5)


@pytest.mark.parametrize(("cell", "orientations"), [(8, 9), (5, 7)])
def test_hog_without_interpolation_matches_scikit_image(cell, orientations):
    # The two differ on the outermost pixels, unless those have no outward gradient.
    image = np.pad(PHOTO, 2, "edge")
    expected = feature.hog(image, orientations, (cell, cell), (2, 2))
    actual = HOG(len(image), cell, orientations, interpolate=False).transform([image])[0]
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_hog_interpolates_votes_between_orientations_and_cells():
    image = make_random_pixels(12, 16).astype(float)
    dy, dx = (array[1:-1, 1:-1] for array in np.gradient(np.pad(image, 1, "edge")))
    expected = np.zeros((3, 4, 9))
    for (y, x), (row, column, k) in itertools.product(np.ndindex(image.shape), np.ndindex(expected.shape)):
        angle_difference = abs((math.degrees(math.atan2(dy[y, x], dx[y, x])) - 20 * k + 90) % 180 - 90)
        weights = 1 - angle_difference / 20, 1 - abs(y - 4 * row - 1.5) / 4, 1 - abs(x - 4 * column - 1.5) / 4
        expected[row, column, k] += math.hypot(dy[y, x], dx[y, x]) * math.prod(max(0, weight) for weight in weights)
    np.testing.assert_allclose(compute_cell_histograms(to_batch(image), 4)[0], expected, atol=1e-3)


@pytest.mark.parametrize("radius", [1, 2, 3])
def test_lbp_codes_match_scikit_image(radius):
    image, inner = make_random_pixels(60, 80), np.s_[radius:-radius, radius:-radius]
    codes = compute_lbp_codes(to_batch(image), radius)[0][inner]

    def compute_reference(method):
        return feature.local_binary_pattern(image, 8, radius, method)[inner]

    np.testing.assert_array_equal(codes, compute_reference("default"))
    np.testing.assert_array_equal(build_uniform_bins(True, codes.device)[codes], compute_reference("uniform"))
    # The 59 bins are the same, in another order.
    actual_bins, expected_bins = (
        build_uniform_bins(False, codes.device)[codes].ravel().tolist(),
        compute_reference("nri_uniform").ravel(),
    )
    assert (
        len(set(zip(actual_bins, expected_bins, strict=True))) == len(set(actual_bins)) == len(set(expected_bins)) > 50
    )


def test_lbp_interpolation_preserves_ties_on_diagonal_ramp():
    ramp = np.add.outer(np.arange(40), np.arange(40)) * 3
    assert compute_lbp_codes(to_batch(ramp), 2)[0, 2:-2, 2:-2].unique().tolist() == [0b11100011]


def test_lbp_counts_the_patterns_of_each_cell():
    expected = []
    for radius, cells in itertools.product((1, 3), (1, 2, 4)):
        bins = build_uniform_bins(False, torch.device("cpu"))[compute_lbp_codes(to_batch(PHOTO), radius)[0]].numpy()
        for strip in np.vsplit(bins, cells):
            expected += [np.bincount(cell.ravel(), minlength=59) for cell in np.hsplit(strip, cells)]
    np.testing.assert_allclose(LBP(64, (1, 3)).transform([PHOTO])[0], np.ravel(expected) / 64**2)


def test_census_transform_orders_bits_row_major():
    square = np.array([[32, 64, 96], [32, 64, 96], [32, 32, 96]])
    assert compute_census_transform(to_batch(square))[0, 1, 1] == 0b11010110


def test_centrist_matches_naive_formula():
    expected = []
    for cells in (1, 2, 4):
        grey = PHOTO.reshape(16 * cells, 4 // cells, 16 * cells, 4 // cells).mean((1, 3))
        neighbourhoods = np.lib.stride_tricks.sliding_window_view(np.pad(grey, 1, "edge"), (3, 3)).reshape(
            *grey.shape, 9
        )
        codes = np.packbits(grey[..., None] >= np.delete(neighbourhoods, 4, 2), axis=2)
        for start in (0, 8):
            for top, left in itertools.product(range(start, len(grey) - 15, 16), repeat=2):
                block = np.s_[top : top + 16, left : left + 16]
                counts = np.bincount(codes[block].ravel(), minlength=256)[1:255]
                centred = counts - counts.mean()
                expected.append([*centred / np.linalg.norm(centred), grey[block].mean() / 255, grey[block].std() / 255])
    assert len(expected) == 31
    np.testing.assert_allclose(Centrist(64).transform([PHOTO])[0], expected, atol=1e-5)


def test_otc_matches_naive_formula():
    image = make_random_pixels(20, 25, 3) / 255
    # With a step of 5, the cell in row 1 and column 2 is centred on the pixel (7, 12).
    patch, (y, x) = image[1:14, 6:19].reshape(-1, 3), np.mgrid[-6:7, -6:7].reshape(2, -1)
    gradients = []
    for angle in np.arange(8) * np.pi / 8:
        projection = x * np.cos(angle) + y * np.sin(angle)
        strip = 6 * projection / projection.max()
        curve = [np.average(patch, 0, np.maximum(0, 1 - abs(strip - position))) for position in range(-6, 7)]
        gradients.append([np.sign(sum(b - a)) * np.linalg.norm(b - a) for a, b in itertools.pairwise(curve)])
    expected = np.array([0.05, *np.ravel(gradients), *np.diff(gradients).ravel()])
    actual = compute_texture_curves(to_batch(image), step=5)
    assert actual.shape == (1, 4, 5, 185)
    np.testing.assert_allclose(actual[0, 1, 2], expected / np.linalg.norm(expected), atol=1e-5)


@pytest.mark.parametrize("step", [TinyImage(), HOG(64, 8), LBP(64), LBP(4), Centrist(64), Centrist(8), OTC(64), OTC(8)])
def test_descriptors_are_finite_for_uniform_and_tiny_images(step):
    actual = step.transform(
        [np.full((40, 50), level, np.uint8) for level in (0, 77, 255)] + [make_random_pixels(2, 3, 3)]
    )
    values = torch.cat([array.descriptors for array in actual]) if isinstance(step, OTC) else actual
    assert len(values) == 4
    assert values.isfinite().all()
    # Rounding noise is not amplified: apart from CENTRIST's moments, all uniform images have the same descriptor.
    uniform_values = values[:3, :, :-2] if isinstance(step, Centrist) else values[:3]
    torch.testing.assert_close(uniform_values, uniform_values[:1].expand_as(uniform_values), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("step", "name"),
    [
        (TinyImage(0), "size"),
        (HOG(16, 16), "size"),
        (LBP(radii=()), "radii"),
        (LBP(4, levels=4), "levels"),
        (Centrist(100), "multiple of 8"),
        (OTC(patch=2), "patch"),
        (OTC(4, step=5), "step"),
    ],
)
def test_descriptor_error_names_invalid_parameter(step, name):
    with pytest.raises(InputError, match=name):
        step.transform([PHOTO])
