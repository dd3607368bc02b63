"""Zero-shot classification from class names.

SigLIP is a pretrained model that embeds images and texts in one space. `GlobalFeature` is the step that computes one
embedding per image.
"""

import re
from collections.abc import Sequence
from typing import Any, Self

import torch
from sklearn.utils.validation import check_is_fitted

from scene_lib.classifiers.tuning import Scorer, encode_labels
from scene_lib.encoders.normalise import normalise_vectors
from scene_lib.features.backbone import GlobalFeature
from scene_lib.features.text import embed_prompts, read_logit_scale
from scene_lib.runtime.errors import InputError

PROMPTS = ("a photo of a {}", "a photo of the {}", "a scene of a {}", "{}")


def normalise_class_name(name: str) -> str:
    """Convert a class name to lower-case words.

    Parameters
    ----------
    name : str
        Class name, such as "Living_Room", "living-room" or "livingRoom".

    Returns
    -------
    str
        The words, separated by spaces: "living room".
    """
    return " ".join(re.sub(r"(?<=[a-z])(?=[A-Z])|[_/\\-]", " ", name).lower().split())


class ZeroShot(Scorer):
    """Score each class by the cosine similarity between the image embedding and the class's text embedding.

    `fit` uses only the class names, so probabilities use SigLIP's temperature and are not calibrated on the task.

    Parameters
    ----------
    images : GlobalFeature
        Image feature on a SigLIP backbone.
    prompts : Sequence[str]
        Templates with `{}` for the class name.

    Attributes
    ----------
    texts_ : torch.Tensor
        Text embeddings, `(classes, dim)`.
    """

    def __init__(self, images: GlobalFeature, prompts: Sequence[str] = PROMPTS) -> None:
        self.images = images
        self.prompts = prompts

    def fit(self, X: Any, y: Any) -> Self:
        self.classes_, _ = encode_labels(y, 0 if y is None else len(y))
        prompts = [self.prompts] if isinstance(self.prompts, str) else self.prompts
        if not prompts or any("{}" not in prompt for prompt in prompts):
            raise InputError(f"Each prompt needs a {{}} placeholder for the class name; got prompts={self.prompts!r}.")
        names = [normalise_class_name(str(name)) for name in self.classes_]
        for label, name in zip(self.classes_.tolist(), names, strict=True):
            if not any(map(str.isalpha, name)):
                raise InputError(f"Zero-shot classification reads the classes' names, and {label!r} has no words.")
            if names.count(name) > 1:
                raise InputError(f"{label!r} and another class both read as {name!r}, so they cannot be told apart.")
        weights = self.images.fit(X).get_weights()
        self.texts_ = embed_prompts(weights, [[prompt.replace("{}", name) for prompt in prompts] for name in names])
        self.temperature_, self.n_features_in_ = 1 / read_logit_scale(weights), self.texts_.shape[1]
        return self

    def compute_class_scores(self, X: Any) -> torch.Tensor:
        check_is_fitted(self)
        return (normalise_vectors(self.images.transform(X)) @ self.texts_.T).cpu()
