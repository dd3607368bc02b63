from dataclasses import replace

import torch

from scene_lib.features.local import LocalBatch, LocalFeatures


def make_indexed_batch(image_count=10):
    """Create a batch in which each descriptor is (image index, descriptor index)."""
    grid = torch.cartesian_prod(torch.arange(image_count), torch.arange(64)).float()
    return LocalBatch.from_maps(grid.view(image_count, 8, 8, 2))


def test_sample_is_balanced_distinct_and_reproducible():
    features = LocalFeatures.from_batch(make_indexed_batch())
    sample = features.sample(400, seed=0)
    assert len(sample.unique(dim=0)) == 400
    assert sample[:, 0].long().bincount().tolist() == [40] * 10
    assert torch.equal(sample, features.sample(400, seed=0))
    assert not torch.equal(sample, features.sample(400, seed=1))


def test_small_sample_draws_images_from_whole_set():
    images = LocalFeatures.from_batch(make_indexed_batch(100)).sample(320, seed=0)[:, 0].unique()
    assert len(images) == 10
    assert images.max() - images.min() > 50


def test_sample_excludes_padding():
    batch = make_indexed_batch()
    batch = replace(batch, mask=batch.descriptors[..., 1] < batch.descriptors[..., 0])
    sample = LocalFeatures.from_batch(batch).sample(10_000, seed=0)
    assert len(sample) == batch.mask.sum()
    assert (sample[:, 1] < sample[:, 0]).all()
