import itertools
import threading

import numpy as np
import pytest
import torch
from PIL import Image

from scene_lib.features.sift import DenseSIFT, compute_dense_sift
from scene_lib.runtime.cache import FeatureCache
from scene_lib.runtime.errors import InputError


def compute_naive_sift(grey, top, left, patch):
    """Compute one descriptor by looping over the pixels."""
    dy, dx = (gradient[1:-1, 1:-1] for gradient in np.gradient(np.pad(grey, 1, "edge")))
    cell, histogram = patch // 4, np.zeros((4, 4, 8))
    centres = cell * np.arange(4) + cell // 2
    for y, x in np.ndindex(grey.shape):
        bin_distance = (np.arctan2(dy[y, x], dx[y, x]) * 4 / np.pi - np.arange(8) + 4) % 8 - 4
        gaps = (y - top - centres) / cell, (x - left - centres) / cell, bin_distance
        histogram += np.hypot(dx[y, x], dy[y, x]) * np.einsum("i,j,k->ijk", *((1 - abs(gap)).clip(0) for gap in gaps))
    clipped = np.minimum(histogram.ravel() / np.linalg.norm(histogram), 0.2)
    return clipped / np.linalg.norm(clipped)


@pytest.mark.parametrize(("patch", "step"), [(16, 8), (16, 6), (12, 4), (8, 16)])
def test_dense_sift_matches_naive_formula(patch, step):
    grey = np.random.default_rng(0).uniform(0, 255, (2, 25, 33))
    grey[:, :, 14:] += 600  # an edge strong enough to be clipped
    actual = compute_dense_sift(torch.tensor(grey).float(), patch, step, contrast=0)
    rows, columns = (25 - patch) // step + 1, (33 - patch) // step + 1
    assert actual.shape == (2, rows, columns, 128)
    for row, column in itertools.product((0, rows - 1), (0, columns - 1)):
        expected = compute_naive_sift(grey[1], row * step, column * step, patch)
        np.testing.assert_allclose(actual[1, row, column], expected, atol=1e-4)


@pytest.mark.parametrize(("slope", "expected_norm"), [(0, 0), (0.5, 0.25), (2, 1), (5, 1)])
def test_dense_sift_reduces_norm_of_low_contrast_patches_only(slope, expected_norm):
    ramp = slope * torch.arange(48.0).expand(1, 48, 48)
    assert compute_dense_sift(ramp, contrast=2)[0, 2, 2].norm() == pytest.approx(expected_norm, abs=1e-4)


@pytest.mark.parametrize("shape", [(1, 1), (3, 2), (5, 20)])
@pytest.mark.parametrize("contrast", [0, 1])
def test_dense_sift_of_image_smaller_than_patch_is_one_finite_descriptor(shape, contrast):
    actual = compute_dense_sift(torch.rand(1, *shape) * 255, contrast=contrast)
    assert actual.shape == (1, 1, 1, 128)
    assert actual.isfinite().all()


def test_dense_sift_reports_descriptor_positions_and_scales():
    pixels = np.zeros((128, 128), np.uint8)
    pixels[28:36, 92:100] = 255
    (batch,) = DenseSIFT(128, step=4, scales=3).transform([pixels])
    assert batch.scales.unique().tolist() == pytest.approx([16 / 128, 16 / 91, 16 / 64])
    for scale in batch.scales.unique():
        active_positions = batch.positions[(batch.scales == scale) & (batch.descriptors.norm(dim=2) > 0.9)]
        assert active_positions.mean(0).tolist() == pytest.approx([0.75, 0.25], abs=0.02)


def test_dense_sift_is_not_cached(rooms):
    assert sum(len(batch.mask) for batch in DenseSIFT(32).transform(rooms)) == len(rooms)
    assert FeatureCache().get_size() == 0


def test_pool_encodes_batches_in_worker_threads_in_order(rooms):
    features, threads = DenseSIFT(32).transform(rooms).map(torch.sqrt), set()

    def encode_batch(batch):
        threads.add(threading.current_thread())
        return batch.descriptors.flatten(1)

    thread_count = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        pooled = features.pool(encode_batch)
    finally:
        torch.set_num_threads(thread_count)
    assert threading.current_thread() not in threads
    pixels = torch.tensor(np.stack([DenseSIFT(32).pixels(scene.image()) for scene in rooms])).float()
    torch.testing.assert_close(pooled, compute_dense_sift(pixels).sqrt().flatten(1), atol=1e-4, rtol=0)


@pytest.mark.parametrize("options", [{"patch": 10}, {"step": 0}, {"contrast": -1}, {"scales": 0}])
def test_dense_sift_error_names_invalid_parameter(options):
    with pytest.raises(InputError, match=next(iter(options))):
        DenseSIFT(**options).transform([Image.new("RGB", (8, 8))])
