"""Attention layers on feature maps `(batch, height, width, channels)`. Only the classification loss trains them."""

import torch
from torch import nn


def compute_masked_softmax(scores: torch.Tensor, mask: torch.Tensor | None = None) -> torch.Tensor:
    """Compute a softmax along the last axis, restricted to the valid entries.

    Parameters
    ----------
    scores : Tensor of shape (..., items)
        Logits.
    mask : Tensor | None, default=None
        True for valid entries, and broadcastable to `scores`. By default, all are valid.

    Returns
    -------
    Tensor of shape (..., items)
        Float32 weights; zero for invalid entries, and so for a row with no valid entry.
    """
    scores = scores.float()
    return scores.softmax(-1) if mask is None else scores.where(mask, -1e30).softmax(-1) * mask


class ChannelsLastConv2d(nn.Conv2d):
    """A size-preserving convolution on channels-last feature maps.

    Parameters
    ----------
    dim : int
        Number of input channels.
    width : int
        Number of output channels.
    kernel : int, default=3
        Kernel size; odd.
    groups : int, default=1
        Number of convolution groups.
    """

    def __init__(self, dim: int, width: int, kernel: int = 3, groups: int = 1) -> None:
        super().__init__(dim, width, kernel, padding=kernel // 2, groups=groups)

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        return super().forward(maps.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


class ChannelAttention(nn.Module):
    """Channel weights `σ(f(mean) + f(max))`, `(batch, 1, 1, dim)`, for a bottleneck MLP `f` (Woo et al., 2018).

    Parameters
    ----------
    dim : int
        Number of input channels.
    ratio : int, default=16
        Reduction ratio of the bottleneck, which has at least 4 units.
    """

    def __init__(self, dim: int, ratio: int = 16) -> None:
        super().__init__()
        hidden_dim = max(4, dim // ratio)
        self.score = nn.Sequential(
            nn.Linear(dim, hidden_dim, bias=False), nn.ReLU(), nn.Linear(hidden_dim, dim, bias=False)
        )

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        return (self.score(maps.mean((1, 2))) + self.score(maps.amax((1, 2)))).sigmoid()[:, None, None]


class SpatialAttention(nn.Module):
    """Spatial weights `(batch, height, width, 1)`, from the mean and maximum over channels (Woo et al., 2018).

    Parameters
    ----------
    kernel : int, default=3
        Kernel size of the convolution before the sigmoid.
    """

    def __init__(self, kernel: int = 3) -> None:
        super().__init__()
        self.score = ChannelsLastConv2d(2, 1, kernel)

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        return self.score(torch.stack([maps.mean(3), maps.amax(3)], 3)).sigmoid()


class AttentivePooling(nn.Module):
    """`Σ_i a_i x_i` over items `(batch, items, dim)`, with `a = softmax(w · x)`. It is initialised to the mean.

    Parameters
    ----------
    dim : int
        Number of input channels.
    """

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.score = nn.Linear(dim, 1, bias=False)
        nn.init.zeros_(self.score.weight)

    def compute_weights(self, items: torch.Tensor, mask: torch.Tensor | None = None) -> torch.Tensor:
        """Compute the attention weights `(batch, items)`, which are zero where `mask` is false."""
        return compute_masked_softmax(self.score(items)[..., 0], mask)

    def forward(self, items: torch.Tensor, mask: torch.Tensor | None = None) -> torch.Tensor:
        items = items if mask is None else items.where(mask[..., None], 0)
        return (self.compute_weights(items, mask)[..., None] * items).sum(1)


class ContextGate(nn.Linear):
    """Context gating, `σ(W c + b) ⊙ x` (Miech et al., 2017). By default, the context `c` is `x` itself.

    The parameters are those of `nn.Linear`: `in_features` is the length of `c`, and `out_features` that of `x`.
    """

    def forward(self, vectors: torch.Tensor, context: torch.Tensor | None = None) -> torch.Tensor:
        return super().forward(vectors if context is None else context).sigmoid() * vectors
