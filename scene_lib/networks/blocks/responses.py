"""The image patches that maximally activate each filter of a layer (Zeiler and Fergus, 2014).

A `Network` is a classifier that trains a model, its head. The trunk of a `SmallCNN` is all layers before its final
classifier.
"""

from typing import Any

import torch
from torch.nn.functional import pad

from scene_lib.networks.network import Network

# For each convolution of a `SmallCNN`: its cumulative stride and its receptive field size, in pixels.
STRIDES, RECEPTIVE_FIELD_SIZES = (2, 4, 8), (5, 17, 41)


@torch.no_grad()
def strongest_patches(network: Network, pictures: Any, stage: int, count: int = 6) -> tuple[torch.Tensor, torch.Tensor]:
    """Find the patch with the highest response to each filter, in each of the images with the highest responses.

    Parameters
    ----------
    network : Network
        A fitted network whose head is a `SmallCNN`.
    pictures : Scenes or sequence
        The images to search.
    stage : int
        Index of the convolutional stage: 0, 1 or 2.
    count : int, default=6
        Maximum number of images per filter.

    Returns
    -------
    patches : Tensor of shape (filters, count, size, size, 3)
        The receptive fields, with values in 0…255.
    responses : Tensor of shape (filters, count)
        Their responses, in descending order.
    """
    (head, net), (pixels,) = network.build_trained_head(), network.compute_head_inputs(pictures)
    maps = net.trunk[stage][:-1](net.trunk[:stage](head.normalise_pixels(pixels)))
    responses, positions = maps.flatten(2).max(2)
    responses, image_indices = responses.T.topk(min(count, len(pixels)))
    positions, field_size = positions.T.gather(1, image_indices), RECEPTIVE_FIELD_SIZES[stage]
    padded = pad(pixels, (0, 0, *[field_size // 2] * 4), value=128)
    patches = padded.unfold(1, field_size, STRIDES[stage]).unfold(2, field_size, STRIDES[stage])
    top_patches = patches[image_indices, positions // maps.shape[3], positions % maps.shape[3]]
    return top_patches.movedim(2, 4).cpu(), responses.cpu()
