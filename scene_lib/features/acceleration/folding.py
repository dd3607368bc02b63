"""Folding batch normalisation into the preceding convolution, which saves a pass over every feature map.

`Taps` wraps a network and returns its named intermediate outputs.
"""

from collections import OrderedDict
from typing import Any

import torch
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from scene_lib.features.taps import Taps

RELATIVE_TOLERANCE = 1e-4


@torch.inference_mode(False)
@torch.no_grad()
def fold_batch_norm(taps: Taps, example_input: torch.Tensor) -> bool:
    """Fold every batch normalisation in place, unless that changes an output.

    A forward pass shows which normalisation reads which convolution, but not whether another operation reads that
    convolution too. So the outputs are compared, and the network is restored if they differ.

    Parameters
    ----------
    taps : Taps
        The network, in evaluation mode.
    example_input : Tensor of shape (1, 3, size, size)
        The input of the comparison.

    Returns
    -------
    bool
        Whether the network is folded.
    """
    expected, pairs = _trace_conv_norm_pairs(taps, example_input)
    original_parameters = {conv: (conv.weight, conv.bias) for conv, _ in pairs}
    replacements: dict[nn.Module, nn.Module] = {}
    for conv, norm in pairs:
        conv.weight, conv.bias = fuse_conv_bn_weights(
            conv.weight, conv.bias, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
        )
        # timm's normalisation layers may include the activation.
        replacements[norm] = nn.Sequential(OrderedDict(act=norm.act)) if hasattr(norm, "act") else nn.Identity()
    taps.replace_modules(replacements)
    actual = taps(example_input) if pairs else expected
    # Some outputs are padded with NaN.
    if all(
        (actual[name] - value).nan_to_num().norm() <= RELATIVE_TOLERANCE * value.nan_to_num().norm()
        for name, value in expected.items()
    ):
        return True
    taps.replace_modules({replacement: norm for norm, replacement in replacements.items()})
    for conv, parameters in original_parameters.items():
        conv.weight, conv.bias = parameters
    return False


def _trace_conv_norm_pairs(
    taps: Taps, example_input: torch.Tensor
) -> tuple[dict[str, torch.Tensor], list[tuple[Any, Any]]]:
    """Return the outputs for `example_input`, and each convolution with the normalisation that directly follows it."""
    pairs: list[tuple[Any, Any]] = []
    last_conv, last_output, last_version = None, None, None

    def record_convolution(conv: nn.Module, _inputs: Any, output: torch.Tensor) -> None:
        nonlocal last_conv, last_output, last_version
        last_conv, last_output, last_version = conv, output, output._version

    def record_norm(norm: nn.Module, inputs: tuple[torch.Tensor]) -> None:
        # A new version means that a shortcut was added in place.
        if inputs[0] is last_output and inputs[0]._version == last_version:
            pairs.append((last_conv, norm))

    modules = list(taps.modules())
    hooks = [module.register_forward_hook(record_convolution) for module in modules if type(module) is nn.Conv2d]
    hooks += [module.register_forward_pre_hook(record_norm) for module in modules if isinstance(module, nn.BatchNorm2d)]
    outputs = taps(example_input)
    for hook in hooks:
        hook.remove()
    return outputs, pairs
