"""Taps: forward hooks that read any layer of a timm network, CNN or transformer, in one tensor layout.

A stage is an entry of timm's `feature_info`, and a block is one of the repeated modules in a stage. A table stacks the
spatial means of all stages or of all blocks. The top layers are the final outputs that `TOP_LAYERS` lists.
"""

import math
import re
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from scene_lib.runtime.errors import InputError

MEAN_PREFIX = "mean:"
TOP_LAYERS = ("map", "class-token", "embedding", "logits")
# Outputs with the spatial mean of every stage or block, `(batch, row_count, max_channels)`, padded with NaN.
TABLES = ("stages", "blocks")
INDEXED_LAYER = re.compile(r"(stage|block):(-?\d+)")
# A class token and a distillation token, in networks that do not declare `num_prefix_tokens`.
MAX_UNDECLARED_PREFIX_TOKENS = 2

# The state of the current forward pass is thread-local, because several threads share one network.
_pass_state = threading.local()


class _EarlyExitError(Exception):
    """Aborts the forward pass once the last requested layer has run."""


def list_stage_names(network: Any) -> list[str]:
    """List the modules that end a network's stages.

    Parameters
    ----------
    network : nn.Module
        A timm network.

    Returns
    -------
    list of str
        The module names in timm's `feature_info`. An `nn.ModuleList` is never called, so its last element replaces it.
    """
    return [_list_called_modules(network, name)[-1] for name in _list_declared_stages(network)]


def _list_declared_stages(network: Any) -> list[str]:
    modules = dict(network.named_modules())
    return [stage["module"] for stage in getattr(network, "feature_info", ()) if stage["module"] in modules]


def _list_called_modules(network: Any, name: str, expand_sequential: bool = False) -> list[str]:
    """Expand an `nn.ModuleList` into its elements, and optionally an `nn.Sequential` of modules of one type."""
    module = network.get_submodule(name)
    is_homogeneous = isinstance(module, nn.Sequential) and len({type(block) for block in module}) == 1
    if type(module) is nn.ModuleList or (expand_sequential and is_homogeneous):
        return [f"{name}.{child}" for child, _ in module.named_children()]
    return [name]


def _list_blocks(network: Any) -> list[str]:
    stages = _list_declared_stages(network)
    return [block for stage in stages for block in _list_called_modules(network, stage, expand_sequential=True)]


def get_output_name(layer: str) -> str:
    """Find the output of `Taps` that contains a layer.

    Parameters
    ----------
    layer : str
        A layer name, as `Taps` defines them.

    Returns
    -------
    str
        "stages" for "mean:stage:N", "blocks" for "mean:block:N", and otherwise `layer`.
    """
    match = layer.startswith(MEAN_PREFIX) and INDEXED_LAYER.fullmatch(layer.removeprefix(MEAN_PREFIX))
    return f"{match[1]}s" if match else layer


def read_layer(outputs: dict[str, torch.Tensor], layer: str) -> torch.Tensor:
    """Select a layer from the outputs of `Taps`.

    Parameters
    ----------
    outputs : dict of str to Tensor
        Must contain the key `get_output_name(layer)`.
    layer : str
        A layer name.

    Returns
    -------
    Tensor of shape (batch, height, width, channels) or (batch, channels)
    """
    if (name := get_output_name(layer)) == layer:
        return outputs[layer]
    rows, index = unpack_table(outputs[name]), int(layer.rpartition(":")[2])
    if not -len(rows) <= index < len(rows):
        raise InputError(f"The backbone has no layer {layer.removeprefix(MEAN_PREFIX)!r}: it has {len(rows)} {name}.")
    return rows[index]


def pack_table(rows: Sequence[torch.Tensor]) -> torch.Tensor:
    """Stack vectors of different lengths.

    Parameters
    ----------
    rows : sequence of Tensor of shape (batch, channels)

    Returns
    -------
    Tensor of shape (batch, row_count, max_channels)
        Padded with NaN.
    """
    return pad_sequence([row.T for row in rows], padding_value=math.nan).permute(2, 1, 0)


def unpack_table(table: torch.Tensor) -> list[torch.Tensor]:
    """Invert `pack_table`.

    Parameters
    ----------
    table : Tensor of shape (batch, row_count, max_channels)

    Returns
    -------
    list of Tensor of shape (batch, channels)
    """
    return [table[:, index, :length] for index, length in enumerate((~table[0].isnan()).sum(1).tolist())]


class Taps(nn.Module):
    """Map images, `(batch, 3, size, size)`, to a dictionary with the outputs of the named `layers`.

    Feature maps have shape `(batch, height, width, channels)`, and vectors `(batch, channels)`. A pass that reaches the
    last layer also returns outputs that cost little more: the top layers, and the mean of every stage and block.

    Parameters
    ----------
    network : nn.Module
        A timm network. Forward hooks are registered on it.
    layers : sequence of str
        Each is one of:

        - "map", the last feature map: a transformer's patch tokens after its final normalisation, the last branch of
          a network with several, or the last stage of a network that discards its patch tokens;
        - "class-token"; "embedding", the input of the classifier; "logits";
        - "stage:N", entry N of timm's `feature_info`, or "block:N", where each stage is expanded into its blocks;
          a negative N counts from the end;
        - the name of any module, such as "layer3";
        - any of these after "mean:", which averages a feature map over its positions.
    """

    def __init__(self, network: Any, layers: Sequence[str]) -> None:
        super().__init__()
        self.network, self.layers = network, tuple(layers)
        requested = {layer.removeprefix(MEAN_PREFIX) for layer in layers}
        self.intermediate_layers = requested - {*TOP_LAYERS, *TABLES}
        self.needs_full_pass = requested != self.intermediate_layers
        self.tables = {"stages": list_stage_names(network), "blocks": _list_blocks(network)}
        self._register_hooks()

    def _register_hooks(self) -> None:
        self._hook_handles = [
            self._find_module(layer).register_forward_hook(partial(self._record_layer, layer))
            for layer in self.intermediate_layers
        ]
        for name in {*self.tables["stages"], *self.tables["blocks"]} if self.needs_full_pass else ():
            module = self.network.get_submodule(name)
            self._hook_handles.append(module.register_forward_hook(partial(self._record_mean, name)))

    def replace_modules(self, replacements: Mapping[nn.Module, nn.Module]) -> None:
        """Replace each key of `replacements` with its value, under the same name, and move the hooks to it."""
        for handle in self._hook_handles:
            handle.remove()
        for name, module in list(self.named_modules(remove_duplicate=False)):
            if module in replacements:
                self.set_submodule(name, replacements[module].train(module.training))
        self._register_hooks()

    def forward(self, images: torch.Tensor) -> dict[str, torch.Tensor]:
        outputs = _pass_state.outputs = {}
        means = _pass_state.means = {}
        _pass_state.batch_size = len(images)
        with suppress(_EarlyExitError):
            features = self.network.forward_features(images)
            outputs |= self.compute_top_layers(features)
            if not {*self.intermediate_layers, *{"logits"}.intersection(self.layers)} <= outputs.keys():
                outputs["logits"] = self.network.forward_head(features)
            for table, names in self.tables.items():
                if names and means.keys() >= set(names):
                    outputs[table] = pack_table([means[name] for name in names])
        del _pass_state.outputs, _pass_state.means
        for layer in self.layers:
            if (source := layer.removeprefix(MEAN_PREFIX)) not in outputs:
                available = ", ".join(name for name in (*TOP_LAYERS, *TABLES) if name in outputs)
                raise InputError(f"The backbone has no output {source!r}. It has: {available}.")
            outputs[layer] = outputs[source] if layer == source else _average_positions(outputs[source])
        unrequested = self.intermediate_layers - set(self.layers)
        return {name: value for name, value in outputs.items() if name not in unrequested}

    def compute_top_layers(self, features: Any) -> dict[str, torch.Tensor]:
        """Compute the layers that depend only on `features`, the output of the network's `forward_features`."""
        outputs = {"embedding": self.network.forward_head(features, pre_logits=True)}
        has_class_token = (
            torch.is_tensor(features) and features.ndim == 3 and getattr(self.network, "cls_token", None) is not None
        )
        if has_class_token:
            outputs["class-token"] = features[:, 0]
        has_no_patch_tokens = has_class_token and features.shape[1] <= self.network.cls_token.shape[1]
        if not has_no_patch_tokens and (last_map := _select_feature_map(features)) is not None:
            outputs["map"] = self.to_feature_map(last_map)
            outputs[f"{MEAN_PREFIX}map"] = _average_positions(outputs["map"])
        classifier = self.network.get_classifier()
        if type(classifier) is nn.Linear and outputs["embedding"].shape[1:] == (classifier.in_features,):
            outputs["logits"] = classifier(outputs["embedding"])
        return outputs

    def forward_with_blocks(self, images: torch.Tensor) -> tuple[dict[str, torch.Tensor], list[torch.Tensor]]:
        """Return the layers, and each block's output as it is in the autograd graph, for gradients at that block."""
        block_outputs = _pass_state.block_outputs = {}
        try:
            outputs = self(images)
        finally:
            del _pass_state.block_outputs
        if "blocks" not in outputs:
            raise InputError("The backbone does not expose its blocks' feature maps, so they have no gradients.")
        return outputs, [block_outputs[name] for name in self.tables["blocks"]]

    def to_feature_map(self, output: torch.Tensor) -> torch.Tensor:
        """Convert a module's output to `(batch, height, width, channels)`. Vectors are returned unchanged."""
        if output.ndim == 3:
            # Class and register tokens come first, and are absent from the layers before their insertion.
            prefix_count = getattr(self.network, "num_prefix_tokens", 0)
            patch_count = output.shape[1] - prefix_count
            grid_size = math.isqrt(patch_count if math.isqrt(patch_count) ** 2 == patch_count else output.shape[1])
            return output[:, -(grid_size**2) :].unflatten(1, (grid_size, grid_size))
        if output.ndim == 4 and not self._is_channels_last(output):
            return output.permute(0, 2, 3, 1)
        return output

    def _find_module(self, layer: str) -> nn.Module:
        try:
            match = INDEXED_LAYER.fullmatch(layer)
            return self.network.get_submodule(self.tables[f"{match[1]}s"][int(match[2])] if match else layer)
        except (AttributeError, IndexError):
            modules = ", ".join(name for name, _ in self.network.named_children())
            raise InputError(
                f"The backbone has no layer {layer!r}. Choose {', '.join(TOP_LAYERS)}, one of its "
                f"{len(self.tables['stages'])} stages (stage:N) or {len(self.tables['blocks'])} blocks (block:N), "
                f"or a module under: {modules}."
            ) from None

    def _record_layer(self, layer: str, _module: nn.Module, _inputs: Any, output: Any) -> None:
        if (feature_map := _select_feature_map(output)) is None:
            raise InputError(f"The backbone's layer {layer!r} returns a {type(output).__name__} with no feature map.")
        # Cloned because the next activation may operate in place.
        _accumulate_output(_pass_state.outputs, layer, self.to_feature_map(feature_map).clone())
        row_counts = (len(_pass_state.outputs.get(name, ())) for name in self.intermediate_layers)
        if not self.needs_full_pass and min(row_counts) >= _pass_state.batch_size:
            raise _EarlyExitError

    def _record_mean(self, name: str, _module: nn.Module, _inputs: Any, output: Any) -> None:
        feature_map = _select_feature_map(output)
        if not hasattr(_pass_state, "means") or feature_map is None or feature_map.ndim not in (3, 4):
            return
        _accumulate_output(_pass_state.means, name, _average_positions(self.to_feature_map(feature_map)))
        getattr(_pass_state, "block_outputs", {})[name] = feature_map
        if name == self.tables["stages"][-1]:
            # `compute_top_layers` overwrites this, unless `forward_features` returns no feature map.
            _pass_state.outputs["map"] = self.to_feature_map(feature_map)

    def _is_channels_last(self, output: torch.Tensor) -> bool:
        """Infer the layout: the input is square, so the two axes of equal length are the spatial ones."""
        _, first, second, third = output.shape
        if first == second == third:
            return getattr(self.network, "output_fmt", "NCHW") == "NHWC"
        return first == second


def _select_feature_map(output: Any) -> torch.Tensor | None:
    """Return a tensor unchanged. From a sequence, select the last 4-D tensor, or else a final grid of tokens."""
    if torch.is_tensor(output):
        return output
    tensors = list(filter(torch.is_tensor, output)) if isinstance(output, list | tuple) else []
    selected = max(reversed(tensors), key=torch.Tensor.dim, default=None)
    if selected is not None and selected.ndim == 3:
        token_count = selected.shape[1]
        return selected if token_count - math.isqrt(token_count) ** 2 <= MAX_UNDECLARED_PREFIX_TOKENS else None
    return selected


def _accumulate_output(outputs: dict[str, torch.Tensor], name: str, output: torch.Tensor) -> None:
    """Concatenate the chunks of a batch. If a module is called twice on the whole batch, keep the second output."""
    is_partial = 0 < len(outputs.get(name, ())) < _pass_state.batch_size
    outputs[name] = torch.cat([outputs[name], output]) if is_partial else output


def _average_positions(feature: torch.Tensor) -> torch.Tensor:
    return feature.mean((1, 2), dtype=torch.float32) if feature.ndim == 4 else feature
