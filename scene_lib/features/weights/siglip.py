"""Google's SigLIP checkpoints. The image tower is built as a timm transformer, so it works as a backbone.

A tower is one of the model's two encoders, for images or for text.
"""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open

from scene_lib.data.scene import compute_file_digest
from scene_lib.features.weights.hub import TENSORS, fetch_hub_file, format_hub_url
from scene_lib.features.weights.networks import Weights

DEFAULT_SIGLIP = "siglip-base-patch16-224"
# Maps the checkpoint's module names to timm's.
TIMM_MODULE_NAMES = {
    "embeddings.patch_embedding": "patch_embed.proj",
    "encoder.layers": "blocks",
    "layer_norm": "norm",
    "self_attn.out_proj": "attn.proj",
    "post_layernorm": "norm",
    "head.probe": "attn_pool.latent",
    "head.attention.out_proj": "attn_pool.proj",
    "head.layernorm": "attn_pool.norm",
    "head.mlp": "attn_pool.mlp",
}


class SiglipWeights(Weights):
    """A checkpoint that contains both the image tower and the text tower."""

    @property
    def fixed_size(self) -> bool:
        return True

    @property
    def url(self) -> str:
        return format_hub_url(f"google/{self.name}", TENSORS)

    def load_tower(self, name: str) -> tuple[dict[str, Any], dict[str, torch.Tensor]]:
        """Return the configuration and the state dictionary of the tower `name`, "vision" or "text"."""
        config, prefix = json.loads(find_siglip_file(self.name, "config.json").read_bytes()), f"{name}_model."
        with safe_open(self.file, "pt") as file:
            keys = [key for key in file.keys() if key.startswith(prefix)]  # noqa: SIM118
            return config[f"{name}_config"], {key.removeprefix(prefix): file.get_tensor(key) for key in keys}

    def _create_network(self, size: int | None) -> Any:
        import timm
        from timm.layers import resample_abs_pos_embed

        config, tensors = self.load_tower("vision")
        state = _convert_to_timm_state(tensors)
        embed_dim, _, patch_size, _ = state["patch_embed.proj.weight"].shape
        size = size or round(state["pos_embed"].shape[1] ** 0.5) * patch_size
        state["pos_embed"] = resample_abs_pos_embed(state["pos_embed"], [size // patch_size] * 2, num_prefix_tokens=0)
        # The checkpoint's configuration omits values that equal the base model's.
        with torch.device("meta"):
            network: Any = timm.create_model(
                "vit_base_patch16_siglip_224",
                img_size=size,
                patch_size=patch_size,
                embed_dim=embed_dim,
                depth=config.get("num_hidden_layers", 12),
                num_heads=config.get("num_attention_heads", 12),
                mlp_ratio=(len(state["attn_pool.mlp.fc1.bias"]) + 0.5) / embed_dim,
                act_layer="gelu_tanh",
            )
        network.load_state_dict(state, assign=True)
        network.pretrained_cfg["input_size"] = (3, size, size)
        return network


def is_siglip(backbone: str) -> bool:
    """Return whether `backbone` is "siglip" or starts with "siglip-"."""
    return backbone.partition("-")[0] == "siglip"


def find_siglip_weights(name: str) -> SiglipWeights:
    """Locate or download a SigLIP checkpoint.

    Parameters
    ----------
    name : str
        A repository of Google's on the Hugging Face Hub, without the owner.

    Returns
    -------
    SiglipWeights
    """
    file = find_siglip_file(name, TENSORS)
    return SiglipWeights(name, file, compute_file_digest(file))


def find_siglip_file(model_name: str, file_name: str) -> Path:
    """Locate or download one file of a SigLIP repository.

    Parameters
    ----------
    model_name : str
        The repository, without the owner.
    file_name : str
        The file in it, such as "config.json".

    Returns
    -------
    Path
    """
    return fetch_hub_file(f"google/{model_name}", file_name, manual_path=f"{model_name}/{file_name}")


def _convert_to_timm_state(tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Rename the tensors. timm fuses a block's query, key and value projections, and the pooling head's last two."""
    state = {}
    for key, value in tensors.items():
        for old, new in TIMM_MODULE_NAMES.items():
            key = key.replace(old, new)
        state[key] = value
    state["pos_embed"] = state.pop("embeddings.position_embedding.weight")[None]
    for key in [key for key in state if "self_attn.q_proj" in key]:
        projections = [state.pop(key.replace("q_proj", f"{letter}_proj")) for letter in "qkv"]
        state[key.replace("self_attn.q_proj", "attn.qkv")] = torch.cat(projections)
    for suffix in ("weight", "bias"):
        fused = state.pop(f"head.attention.in_proj_{suffix}")
        state[f"attn_pool.q.{suffix}"], state[f"attn_pool.kv.{suffix}"] = fused.tensor_split([len(fused) // 3])
    return state
