"""The preprocessing and pooling steps around a feature learner."""

import numpy as np
import torch
from sklearn.preprocessing import StandardScaler
from torch.testing import assert_close

from scene_lib.encoders.normalise import Standardise
from scene_lib.encoders.pca import LocalWhitening
from scene_lib.encoders.pooling import PyramidMean
from scene_lib.features.local import LocalBatch, LocalFeatures
from scene_lib.features.pixel_patches import whiten_images


def test_whitening_is_the_inverse_root_of_the_covariance():
    points = torch.randn(4, 20, 20, 5) @ (torch.eye(5) + 0.3 * torch.randn(5, 5)) + 3
    step = LocalWhitening(floor=1e-7, scale=2)
    white = (
        step.fit_transform(LocalFeatures.from_batch(LocalBatch.from_maps(points)))
        .gather_batches()
        .descriptors.flatten(0, 1)
    )
    assert_close(white.T.cov(), 4 * torch.eye(5), atol=1e-3, rtol=0)
    assert_close(step.matrix_, step.matrix_.T)


def test_the_whitening_filter_flattens_a_natural_spectrum():
    frequency = torch.hypot(torch.fft.fftfreq(128)[:, None], torch.fft.rfftfreq(128))
    images = torch.fft.irfft2(torch.fft.rfft2(torch.randn(16, 128, 128)) / frequency.clamp_min(1 / 128))
    power = torch.fft.rfft2(whiten_images(images, contrast=1e3)).abs().square().mean(0)
    low, high = (power[(frequency - band_centre).abs() < 0.01].mean() for band_centre in (0.04, 0.16))
    assert 0.8 < low / high < 1.25
    assert_close(whiten_images(5 * images + 9, 1e-4), whiten_images(images, 1e-4), atol=1e-3, rtol=0)


def test_pyramid_mean_ignores_padding():
    maps = torch.randn(2, 4, 4, 3)
    batch = LocalBatch.from_maps(maps.clone())
    batch.mask[1, 8:], batch.descriptors[1, 8:] = False, torch.nan
    pooled = PyramidMean(2).transform(LocalFeatures.from_batch(batch)).view(2, 5, 3)
    assert_close(pooled[:, 0], torch.stack([maps[0].mean((0, 1)), maps[1, :2].mean((0, 1))]))
    assert_close(pooled[:, 2], maps[:, :2, 2:].mean((1, 2)))
    assert not pooled[1, 3:].any()


def test_standardise_matches_scikit_learn_and_bounds_constant_features():
    vectors = torch.randn(30, 4) * torch.arange(1, 5)
    expected = StandardScaler().fit_transform(vectors.numpy())
    np.testing.assert_allclose(Standardise(1e-9).fit_transform(vectors), expected, atol=1e-5)
    vectors[:, 0] = 0
    assert Standardise().fit(vectors).transform(torch.ones(1, 4)).abs().max() < 10
