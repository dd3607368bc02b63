"""SigLIP's text encoder (its text tower), which embeds a sentence in the space of its image embeddings."""

from collections.abc import Sequence
from functools import cache, partial

import torch
from safetensors import safe_open
from torch.nn.functional import normalize

from scene_lib.features.extraction import get_or_compute
from scene_lib.features.weights import Weights
from scene_lib.features.weights.checkpoints import load_transformer
from scene_lib.features.weights.hub import TENSORS
from scene_lib.features.weights.siglip import SiglipWeights, find_siglip_file
from scene_lib.runtime import devices
from scene_lib.runtime.errors import InputError

VERSION = 1


def embed_prompts(weights: Weights, prompts: Sequence[Sequence[str]]) -> torch.Tensor:
    """Embed groups of prompts.

    Parameters
    ----------
    weights : Weights
        A SigLIP checkpoint.
    prompts : sequence of sequence of str
        One group of prompts per class. A prompt longer than the tower's context, 64 tokens, raises `InputError`.

    Returns
    -------
    Tensor of shape (group_count, dim)
        The mean of each group's L2-normalised embeddings, L2-normalised.
    """
    if not isinstance(weights, SiglipWeights):
        raise InputError(f"{weights.name} has no text tower. Class names need a SigLIP backbone.")
    # The tower is loaded on the first cache miss, and freed when this function returns.
    get_tower = cache(partial(_TextTower, weights))

    def embed_group(group: Sequence[str]) -> torch.Tensor:
        return normalize(normalize(get_tower()(group), dim=1).mean(0), dim=0)

    return torch.stack(
        [get_or_compute(f"text {VERSION} {weights} {group!r}", partial(embed_group, group)) for group in prompts]
    )


def read_logit_scale(weights: Weights) -> float:
    """Read SigLIP's learned inverse temperature.

    Parameters
    ----------
    weights : Weights
        A SigLIP checkpoint.

    Returns
    -------
    float
        The factor that converts cosine similarities to logits.
    """
    with weights.translate_load_errors(), safe_open(weights.file, "pt") as file:
        return file.get_tensor("logit_scale").exp().item()


class _TextTower:
    """Maps prompts to embeddings of shape `(prompt_count, dim)`."""

    def __init__(self, weights: SiglipWeights) -> None:
        from transformers import SiglipTextConfig, SiglipTextModel, SiglipTokenizer

        with weights.translate_load_errors():
            options, tensors = weights.load_tower("text")
            config = SiglipTextConfig.from_dict(options | {"bos_token_id": None, "eos_token_id": None})
            state = {f"text_model.{name}": tensor for name, tensor in tensors.items()}
            self.network = load_transformer(SiglipTextModel, config, state, "text tower")
        vocabulary_file = find_siglip_file(weights.name, "spiece.model")
        try:
            self.tokenizer = SiglipTokenizer(str(vocabulary_file))
        except (OSError, RuntimeError) as error:
            url = weights.url.replace(TENSORS, vocabulary_file.name)
            raise InputError(f"{vocabulary_file} is damaged. Replace it with {url}.") from error
        self.network.to(devices.get_device()).eval()

    @torch.no_grad()
    def __call__(self, prompts: Sequence[str]) -> torch.Tensor:
        # The tower pools its last position, and was trained with every prompt padded to `max_length`.
        max_length = self.network.config.max_position_embeddings
        encoded = self.tokenizer(list(prompts), padding="max_length", max_length=max_length, verbose=False)
        for prompt, token_ids in zip(prompts, encoded["input_ids"], strict=True):
            # Truncation could remove the class name, and give every class the same embedding.
            if len(token_ids) > max_length:
                raise InputError(
                    f"The prompt {prompt!r} has {len(token_ids)} tokens, and SigLIP accepts at most {max_length}. "
                    "Shorten the class name or the template in prompts."
                )
        return self.network(torch.tensor(encoded["input_ids"], device=devices.get_device())).pooler_output.float()
