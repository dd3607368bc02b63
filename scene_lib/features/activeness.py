"""InterActive (Xie et al., 2016): pooling of lower layers, weighted by their influence on the layers above.

A high layer's mean response `x̄` defines the score `‖x̄‖_p^p`, which needs no label. The *activeness* of a feature-map
position is the score's gradient, summed over the active neurons of the next layer that are connected to it.

A pass (`NetworkPass`) is an extractor that runs a frozen network on the resized image and caches the outputs. Its
`taps` wraps the network and returns named intermediate outputs. A table stacks vectors of different lengths, padded
with NaN.
"""

from itertools import pairwise
from typing import Any

import torch
from torch.nn.functional import avg_pool2d, interpolate, normalize

from scene_lib.data.scenes import as_scenes
from scene_lib.features.backbone import NetworkPass, NetworkStep
from scene_lib.features.extraction import Features, extract_all
from scene_lib.features.taps import pack_table, unpack_table
from scene_lib.features.weights import Weights
from scene_lib.parts import validate_counts
from scene_lib.runtime.errors import InputError

SOURCES = ("last", "next")


def _compute_score(maps: torch.Tensor, norm: int) -> torch.Tensor:
    """Sum `‖x̄‖_p^p` over a batch of feature maps `(batch, height, width, channels)`, with `p` = `norm`."""
    return maps.float().mean((1, 2)).abs().pow(norm).sum()


def compute_activeness(next_maps: torch.Tensor, gradient: torch.Tensor, size: int) -> torch.Tensor:
    """Compute `Σ 1[x > 0] ∂score/∂x` over the next layer's neurons `x` in each position's 3 × 3 neighbourhood.

    Parameters
    ----------
    next_maps : Tensor of shape (batch, height, width, channels)
        The next layer's output.
    gradient : Tensor of shape (batch, height, width, channels)
        The score's gradient with respect to `next_maps`.
    size : int
        Height and width of the feature map to be weighted.

    Returns
    -------
    Tensor of shape (batch, size, size)
    """
    active_gradient = (gradient * (next_maps > 0)).sum(3, dtype=torch.float32)[:, None]
    return interpolate(avg_pool2d(active_gradient, 3, 1, 1, divisor_override=1), size=size, mode="nearest-exact")[:, 0]


class _ActivenessPass(NetworkPass):
    """Pools the last `block_count` blocks, all but the last weighted by activeness, with one output per source."""

    supports_large_batches = False

    def __init__(self, weights: Weights, size: int | None, block_count: int, norm: int, source: str) -> None:
        super().__init__(weights, size, ["blocks"])
        self.block_count, self.norm, self.outputs = block_count, norm, (source,)
        self.key += f" activeness {block_count} {norm}"

    @torch.enable_grad()
    def compute_outputs(self, batch: torch.Tensor) -> Features:
        block_outputs = self.taps.forward_with_blocks(self.normalise_pixels(batch).requires_grad_())[1][
            -self.block_count :
        ]
        maps = list(map(self.taps.to_feature_map, block_outputs))
        leaves = [feature_map.detach().requires_grad_() for feature_map in maps[1:]]
        gradients = {
            "last": map(
                self.taps.to_feature_map, torch.autograd.grad(_compute_score(maps[-1], self.norm), block_outputs[1:])
            ),
            "next": (torch.autograd.grad(_compute_score(leaf, self.norm), leaf)[0] for leaf in leaves),
        }
        maps, outputs = [feature_map.detach() for feature_map in maps], {}
        for source in SOURCES:
            pooled = [
                (lower * compute_activeness(upper, gradient, lower.shape[1])[..., None]).mean((1, 2))
                for (lower, upper), gradient in zip(pairwise(maps), gradients[source], strict=True)
            ]
            outputs[source] = pack_table([*pooled, maps[-1].float().mean((1, 2))])
        return outputs


class ActiveFeatures(NetworkStep):
    """Pool the last blocks with activeness as weights, L2-normalise each, and concatenate them.

    `transform` returns a tensor of shape `(image_count, dim)`.

    Parameters
    ----------
    backbone : str, default="resnet18"
        Any timm name, or another name that `find_weights` accepts.
    size : int, optional
        Input height and width in pixels. By default, the size that the backbone was trained at.
    blocks : int, default=5
        The number of blocks, at least 2.
    source : {"next", "last"}, default="next"
        Whether the score is computed on each block's successor or on the last block.
    norm : int, default=2
        The exponent `p` of the score.
    """

    def __init__(
        self, backbone: str = "resnet18", size: int | None = None, blocks: int = 5, source: str = "next", norm: int = 2
    ) -> None:
        self.backbone = backbone
        self.size = size
        self.blocks = blocks
        self.source = source
        self.norm = norm

    def transform(self, X: Any) -> torch.Tensor:
        validate_counts(self, "blocks", "norm")
        if self.size is not None:
            validate_counts(self, "size")
        if self.source not in SOURCES or self.blocks < 2:
            raise InputError(
                "ActiveFeatures needs two blocks or more, and the source 'last' or 'next', "
                f"not blocks={self.blocks} and source={self.source!r}."
            )
        extractor = _ActivenessPass(self.get_weights(), self.size, self.blocks, self.norm, self.source)
        table = extract_all(as_scenes(X), extractor, self.source)
        return torch.cat([normalize(row, dim=1, eps=1e-30) for row in unpack_table(table)], 1)
