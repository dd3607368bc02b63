"""The entry point that optimises a frozen network for inference.

`Taps` wraps a network and returns its named intermediate outputs. Folding merges a batch normalisation into the
preceding convolution.
"""

import torch
from torch import nn

from scene_lib.features.acceleration.folding import fold_batch_norm
from scene_lib.features.acceleration.winograd import WinogradConv2d, supports_winograd
from scene_lib.features.taps import Taps
from scene_lib.runtime import devices

# Input pixels per batch that amortise reading the filters of a ResNet's upper stages from memory.
RESNET_BATCH_PIXELS = 32 * 224**2


def is_resnet(name: str) -> bool:
    """Return whether timm builds the network `name` as its `ResNet` class.

    Parameters
    ----------
    name : str
        A timm architecture name.

    Returns
    -------
    bool
    """
    from timm.models import is_model_in_modules

    return is_model_in_modules(name, ["resnet"])


def optimise_for_inference(taps: Taps, size: int, key: str, device: torch.device, dtype: torch.dtype) -> None:
    """Freeze a network, and replace its modules in place with faster equivalents under the same names.

    Batch normalisation is folded on every device. On a CPU, a ResNet runs its lower stages in sub-batches and, in
    float32, 3 × 3 convolutions use Winograd's algorithm.

    Parameters
    ----------
    taps : Taps
        The network, in evaluation mode, in float32 and on the CPU. It is not moved or cast.
    size : int
        An input height and width that the network accepts, in pixels.
    key : str
        Identifies the weights. Networks with the same key share their transformed filters.
    device : torch.device
        The device on which the network will run.
    dtype : torch.dtype
        The precision in which it will run.
    """
    # Deferred because importing timm takes seconds, and handcrafted methods do not need it.
    from scene_lib.features.acceleration.resnets import ChunkedResNet, ResNet

    network, is_folded = taps.requires_grad_(False).network, False
    if any(isinstance(module, nn.BatchNorm2d) for module in network.modules()):
        example_input = torch.randn(1, 3, size, size, generator=devices.create_generator(0), device=devices.CPU)
        is_folded = fold_batch_norm(taps, example_input)
    if device.type != "cpu":
        return
    if dtype == torch.float32:
        convolutions = {name: module for name, module in network.named_modules() if supports_winograd(module)}
        taps.replace_modules(
            {conv: WinogradConv2d(conv, f"{key} {is_folded} {name}") for name, conv in convolutions.items()}
        )
    if type(network) is ResNet:
        taps.replace_modules({network: ChunkedResNet(network)})
