"""Layers that torch does not provide. Feature maps are `(batch, channels, height, width)`, as in torch."""

import torch
from torch import nn
from torch.nn.functional import adaptive_max_pool2d, linear, pad

# Every pooling layer uses 3 × 3 windows with a stride of 2.
POOLING_WINDOW = {"kernel_size": 3, "stride": 2, "padding": 1}
WINDOW_OFFSETS = [(y, x) for y in (-1, 0, 1) for x in (-1, 0, 1)]


def extract_pooling_windows(maps: torch.Tensor, padding_value: float) -> torch.Tensor:
    """Extract the values of every pooling window.

    Parameters
    ----------
    maps : Tensor of shape (batch, channels, height, width)
        Feature maps.
    padding_value : float
        Value of positions outside the map.

    Returns
    -------
    Tensor of shape (9, batch, channels, height / 2, width / 2)
        The value at each of `WINDOW_OFFSETS` from each window's centre. Odd sizes are rounded up.
    """
    padded, (height, width) = pad(maps, (1, 1, 1, 1), value=padding_value), maps.shape[2:]
    return torch.stack([padded[..., 1 + y : 1 + y + height : 2, 1 + x : 1 + x + width : 2] for y, x in WINDOW_OFFSETS])


class StochasticPool(nn.Module):
    """Samples one of a window's non-negative activations with probability `a_i / Σ_j a_j` (Zeiler and Fergus, 2013).

    In evaluation mode it returns the expectation, `Σ a_i² / Σ a_i`.
    """

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        windows = extract_pooling_windows(maps.float(), 0)
        if not self.training:
            return windows.square().sum(0) / windows.sum(0).clamp_min(1e-12)
        cumulative_sums = windows.detach().cumsum(0)
        sampled_indices = (cumulative_sums < (1 - torch.rand_like(cumulative_sums[-1])) * cumulative_sums[-1]).sum(
            0, keepdim=True
        )
        return windows.gather(0, sampled_indices)[0]


class DeformationPool(nn.Module):
    """`max_δ m_c(x + δ) - a_c · (δy, δx, δy², δx²)` (Ouyang et al., 2015), with learned deformation costs `a_c`.

    The costs are initialised to zero, which is max pooling. Very large costs select the window's centre.

    Parameters
    ----------
    channels : int
        Number of channels `c`.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.costs = nn.Parameter(torch.zeros(4, channels, device="cpu"))

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        displacements = self.costs.new_tensor([(y, x, y * y, x * x) for y, x in WINDOW_OFFSETS])
        return (
            (extract_pooling_windows(maps, -torch.inf) - (displacements @ self.costs)[:, None, :, None, None])
            .max(0)
            .values
        )


class PyramidPool(nn.Module):
    """Spatial pyramid max pooling (He et al., 2015): `(batch, channels * Σ sides²)` for a map of any size.

    Parameters
    ----------
    sides : tuple[int, ...], default=(1, 2, 4)
        Grid size of each pyramid level.
    """

    def __init__(self, sides: tuple[int, ...] = (1, 2, 4)) -> None:
        super().__init__()
        self.sides = sides

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        return torch.cat([adaptive_max_pool2d(maps, grid_size).flatten(1) for grid_size in self.sides], 1)


class DropConnect(nn.Linear):
    """A linear layer that drops weights at random, independently for each image (Wan et al., 2013).

    In evaluation mode it uses the mean weights, whereas the paper samples from a Gaussian around that mean.

    Parameters
    ----------
    inputs : int
        Number of input features.
    outputs : int
        Number of output features.
    rate : float, default=0.5
        Probability of dropping a weight.
    """

    def __init__(self, inputs: int, outputs: int, rate: float = 0.5) -> None:
        super().__init__(inputs, outputs)
        self.rate = rate

    def forward(self, vectors: torch.Tensor) -> torch.Tensor:
        if not self.training:
            return linear(vectors, self.weight, self.bias)
        keep_mask = torch.rand(len(vectors), *self.weight.shape, device=vectors.device).ge_(self.rate)
        return ((keep_mask * self.weight) @ vectors[..., None].float())[..., 0] / (1 - self.rate) + self.bias
