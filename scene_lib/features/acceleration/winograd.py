"""3 × 3 convolutions by Winograd's minimal filtering (Lavin and Gray, 2016), for a CPU in float32.

A tile of `m × m` outputs is `Aᵀ [(G g Gᵀ) ⊙ (Bᵀ d B)] A`, for a filter `g` and the `(m + 2)²` inputs `d`. The
element-wise product, summed over channels, dominates the cost: `(m + 2)²` multiplications instead of `9 m²`.
"""

from functools import cache, cached_property
from typing import TypeGuard
from weakref import WeakValueDictionary

import torch
from torch import nn
from torch.nn.functional import pad

from scene_lib.runtime.devices import CPU

# The polynomials are evaluated here and at infinity. Points near the unit circle keep the rounding error small.
INTERPOLATION_POINTS = (0, 1, -1, 2, -2, 0.5, -0.5, 4)
# Height and width of an output tile. It divides the size of every feature map of a 224- or 448-pixel image.
TILE_SIZE = 7
# With fewer channels, the transforms cost more than they save.
MIN_CHANNELS = 64
# MKL rounds a product of fewer rows differently, and an image's features must not depend on its batch.
MIN_ROWS = 4
# The number of feature-map elements that fit in a core's cache.
CHUNK_ELEMENTS = 2**19

# Transformed filters are up to nine times as large, so copies of a network share them.
_shared_filters: WeakValueDictionary[str, torch.Tensor] = WeakValueDictionary()


@cache
def _build_transforms(tile_size: int) -> tuple[torch.Tensor, ...]:
    """Return the input transform `Bᵀ`, the filter transform `G` and the output transform `Aᵀ`."""

    def build_vandermonde(term_count: int) -> torch.Tensor:
        rows = [[point**power for power in range(term_count)] for point in INTERPOLATION_POINTS[: tile_size + 1]]
        return torch.tensor([*rows, [0] * (term_count - 1) + [1]], dtype=torch.float64, device=CPU)

    with torch.inference_mode(False):
        matrices = build_vandermonde(tile_size + 2).inverse().T, build_vandermonde(3), build_vandermonde(tile_size).T
        return tuple(matrix.float().contiguous() for matrix in matrices)


def transform_filters(weight: torch.Tensor, tile_size: int) -> torch.Tensor:
    """Compute `G g Gᵀ` for every filter `g`.

    Parameters
    ----------
    weight : Tensor of shape (out_channels, in_channels, 3, 3)
    tile_size : int
        Height and width of an output tile.

    Returns
    -------
    Tensor of shape ((tile_size + 2)², in_channels, out_channels)
    """
    transform = _build_transforms(tile_size)[1]
    return (torch.kron(transform, transform) @ weight.permute(2, 3, 1, 0).reshape(9, -1)).view(-1, *weight.shape[1::-1])


def convolve_tiles(
    maps: torch.Tensor, filters: torch.Tensor, bias: torch.Tensor | None, tile_size: int
) -> torch.Tensor:
    """Compute a 3 × 3 convolution with a padding of 1.

    Parameters
    ----------
    maps : Tensor of shape (batch, in_channels, height, width)
    filters : Tensor
        The output of `transform_filters`.
    bias : Tensor of shape (out_channels,) or None
    tile_size : int
        Height and width of an output tile.

    Returns
    -------
    Tensor of shape (batch, out_channels, height, width)
        In channels-last memory format.
    """
    (batch_size, channel_count, height, width), window_size = maps.shape, tile_size + 2
    input_transform, _, output_transform = _build_transforms(tile_size)
    tile_rows, tile_columns = -(-height // tile_size), -(-width // tile_size)
    # Rebinding one name frees each intermediate tensor, so its memory is reused while it is still in the cache.
    padding = (0, 0, 1, tile_size * tile_columns + 1 - width, 1, tile_size * tile_rows + 1 - height)
    values = pad(maps.permute(0, 2, 3, 1), padding).unfold(1, window_size, tile_size).unfold(2, window_size, tile_size)
    values = values.permute(4, 5, 0, 1, 2, 3).reshape(window_size, -1)
    values = input_transform @ values
    values = input_transform @ values.view(window_size, window_size, -1)
    values = values.view(window_size**2, -1, channel_count)
    if (row_count := values.shape[1]) < MIN_ROWS:
        values = (pad(values, (0, 0, 0, MIN_ROWS - row_count)) @ filters)[:, :row_count].contiguous()
    else:
        values = values @ filters
    if bias is not None:
        # The value at the interpolation point (1, 1) enters every output with a coefficient of 1.
        values[window_size + 1] += bias
    values = output_transform @ values.view(window_size, -1)
    values = output_transform @ values.view(tile_size, window_size, -1)
    values = values.view(tile_size, tile_size, batch_size, tile_rows, tile_columns, -1).permute(2, 3, 0, 4, 1, 5)
    return values.flatten(3, 4).flatten(1, 2)[:, :height, :width].contiguous().permute(0, 3, 1, 2)


def supports_winograd(module: nn.Module) -> TypeGuard[nn.Conv2d]:
    """Return whether `module` is a dense, size-preserving 3 × 3 convolution of at least `MIN_CHANNELS` channels.

    Parameters
    ----------
    module : nn.Module
        Any layer of a network.

    Returns
    -------
    bool
    """
    if type(module) is not nn.Conv2d or min(module.weight.shape[:2]) < MIN_CHANNELS:
        return False
    geometry = module.kernel_size, module.stride, module.padding, module.dilation, module.groups, module.padding_mode
    return geometry == ((3, 3), (1, 1), (1, 1), (1, 1), 1, "zeros")


class WinogradConv2d(nn.Conv2d):
    """A frozen convolution that runs by `convolve_tiles`, unless its input is small or requires gradients.

    Parameters
    ----------
    conv : nn.Conv2d
        The convolution whose parameters are shared. It must satisfy `supports_winograd`.
    key : str
        Identifies its weights. Modules with the same key share their transformed filters.
    """

    def __init__(self, conv: nn.Conv2d, key: str) -> None:
        super().__init__(conv.in_channels, conv.out_channels, 3, padding=1, device="meta")
        self.weight, self.bias, self.key = conv.weight, conv.bias, key

    @cached_property
    def filters(self) -> torch.Tensor:
        """The transformed filters, computed on first use."""
        if (filters := _shared_filters.get(self.key)) is not None:
            return filters
        return _shared_filters.setdefault(self.key, transform_filters(self.weight.detach(), TILE_SIZE))

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        # Direct convolution is faster for a single image too, but features would then depend on the batch size.
        # Backpropagation through the transforms costs more than they save.
        if min(maps.shape[2:]) < TILE_SIZE or maps.requires_grad:
            return super().forward(maps)
        chunk_size = max(1, CHUNK_ELEMENTS // maps[0].numel()) if self.in_channels < 4 * MIN_CHANNELS else len(maps)
        outputs = [convolve_tiles(chunk, self.filters, self.bias, TILE_SIZE) for chunk in maps.split(chunk_size)]
        return torch.cat(outputs) if len(outputs) > 1 else outputs[0]
