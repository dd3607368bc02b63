"""Sliding windows over a grid of descriptors, and sampling of complete images."""

import torch

from scene_lib.features.local import LocalBatch, LocalFeatures
from scene_lib.runtime.devices import CPU
from scene_lib.runtime.errors import InputError


def compute_window_indices(batch: LocalBatch, window_size: int, stride: int) -> torch.Tensor:
    """List the descriptors in each square window. A grid smaller than a window repeats its last row or column.

    Parameters
    ----------
    batch : LocalBatch
        Padded descriptors of a batch of images.
    window_size : int
        Height and width of a window, in descriptors.
    stride : int
        Distance between windows, in descriptors.

    Returns
    -------
    Tensor of shape (rows, columns, window_size²)
        Descriptor indices, in row-major order.
    """
    x, y = batch.positions[0].unbind(1)
    column_count = int((y == y[0]).sum())
    if len(x) % column_count or not batch.mask.all() or (x.view(-1, column_count) != x[:column_count]).any():
        raise InputError("Window pooling needs descriptors on one full grid, without padding. Use a single scale.")
    row_indices, column_indices = (
        torch.arange(max(count, window_size), device=x.device).clamp_max(count - 1).unfold(0, window_size, stride)
        for count in (len(x) // column_count, column_count)
    )
    return (row_indices[:, None, :, None] * column_count + column_indices[:, None]).flatten(2)


def gather_windows(values: torch.Tensor, window_indices: torch.Tensor) -> torch.Tensor:
    """Gather the values in each window.

    Parameters
    ----------
    values : Tensor of shape (images, descriptors, dim)
        One vector per descriptor.
    window_indices : Tensor of shape (rows, columns, window_size²)
        Output of `compute_window_indices`.

    Returns
    -------
    Tensor of shape (images, rows, columns, window_size², dim)
        The vectors of each window.
    """
    image_offsets = values.shape[1] * torch.arange(len(values), device=values.device)
    rows = (image_offsets[:, None] + window_indices.flatten()).flatten()
    return values.flatten(0, 1).index_select(0, rows).view(len(values), *window_indices.shape, -1)


def make_window_batch(batch: LocalBatch, window_indices: torch.Tensor, maps: torch.Tensor) -> LocalBatch:
    """Build a batch with one descriptor at the centre of each window.

    Parameters
    ----------
    batch : LocalBatch
        Padded descriptors of a batch of images.
    window_indices : Tensor of shape (rows, columns, window_size²)
        Output of `compute_window_indices`.
    maps : Tensor of shape (images, rows, columns, dim)
        The new descriptors.

    Returns
    -------
    LocalBatch
        `rows * columns` descriptors per image, with their windows' positions and sizes.
    """
    first, last = (batch.positions[0, window_indices[..., corner].flatten()] for corner in (0, -1))
    widths = (last - first)[:, :1] + batch.scales[0, 0]
    return LocalBatch.from_frames(maps.flatten(1, 2), torch.cat([(first + last) / 2, widths], 1))


def sample_images(features: LocalFeatures, image_count: int, rng: torch.Generator) -> list[LocalBatch]:
    """Read all the descriptors of a random subset of the images.

    Parameters
    ----------
    features : LocalFeatures
        Local descriptors of each image.
    image_count : int
        Maximum number of images.
    rng : Generator
        Random number generator, on the CPU.

    Returns
    -------
    list of LocalBatch
        Batches that cover the sampled images.
    """
    rows = torch.randperm(len(features), generator=rng, device=CPU)[:image_count]
    return list(features.read(rows.numpy(), lambda batch: batch))
