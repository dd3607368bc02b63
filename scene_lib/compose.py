"""Composing parts: in sequence (`make_pipeline`), by their vectors (`Join`, `Merge`) or by their scores (`Fuse`).

A part is one of the library's estimators. `Scenes` is a sequence of images with their labels and groups. A group is a
set of images that are not independent. An inner split divides the training images for validation.
"""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import torch
from scipy.special import softmax
from sklearn import config_context, pipeline
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import has_fit_parameter

from scene_lib.data.scenes import Scenes, as_scenes
from scene_lib.features.depth.pictures import require_depth
from scene_lib.features.local import LocalFeatures
from scene_lib.parts import Part, Step, as_vectors, get_tag, walk_estimators
from scene_lib.runtime.errors import InputError

CHUNK_VALUES = 2**28


class ScenePipeline(pipeline.Pipeline):
    """scikit-learn's `Pipeline`, which also reads labels and groups from `Scenes`.

    Groups are passed to every step that takes them, so that no inner split separates duplicates or the frames of one
    room. The parameters are those of `sklearn.pipeline.Pipeline`.

    Attributes
    ----------
    recipe : dict or None
        The method's name and overrides, if `create_method` built the pipeline.
    temperature : float
        Probabilities are raised to the power `1 / temperature` and renormalised. `train` calibrates it, and `fit`
        resets it to 1.
    """

    recipe: dict[str, Any] | None = None
    temperature = 1.0

    def fit(self, X: Any, y: Any = None, groups: Any = None, **params: Any) -> Self:
        return self._fit_with_groups(super().fit, X, y, groups, params)

    def fit_transform(self, X: Any, y: Any = None, groups: Any = None, **params: Any) -> Any:
        return self._fit_with_groups(super().fit_transform, X, y, groups, params)

    def predict(self, X: Any, **params: Any) -> Any:
        return self._predict_in_chunks(super().predict, X, params)

    @available_if(lambda self: hasattr(self.steps[-1][1], "predict_proba"))
    def predict_proba(self, X: Any, **params: Any) -> Any:
        probabilities = self._predict_in_chunks(super().predict_proba, X, params)
        return (
            probabilities
            if self.temperature == 1
            else softmax(compute_log_probabilities(probabilities) / self.temperature, axis=1)
        )

    @available_if(lambda self: hasattr(self.steps[-1][1], "decision_function"))
    def decision_function(self, X: Any, **params: Any) -> Any:
        return self._predict_in_chunks(super().decision_function, X, params)

    def _predict_in_chunks(self, predict: Any, X: Any, params: dict[str, Any]) -> Any:
        """Call `predict` on chunks of images whose vectors have a total of at most `CHUNK_VALUES` elements."""
        chunk_size = max(1, CHUNK_VALUES // (getattr(self.steps[-1][1], "n_features_in_", None) or 1))
        X = _convert_input(X)
        check_depth(self, X, fitting=False)
        if not isinstance(X, Scenes) or len(X) <= chunk_size:
            return predict(X, **params)
        return np.concatenate(
            [predict(X[start : start + chunk_size], **params) for start in range(0, len(X), chunk_size)]
        )

    def score(self, X: Any, y: Any = None, **params: Any) -> float:
        """Return the overall accuracy on `X`. `y` defaults to the labels of `Scenes`."""
        return super().score(X, X.labels if y is None and isinstance(X, Scenes) else y, **params)

    def _fit_with_groups(self, fit: Any, X: Any, y: Any, groups: Any, params: dict[str, Any]) -> Any:
        X, y, groups = resolve_training_data(X, y, groups)
        check_depth(self, X)
        self.temperature = 1.0
        for name, step in self.steps:
            if hasattr(step, "fit"):
                params |= {f"{name}__{key}": value for key, value in get_group_arguments(step, groups).items()}
        with config_context(enable_metadata_routing=False):
            return fit(X, y, **params)

    def __sklearn_clone__(self) -> Self:
        copy = super().__sklearn_clone__()
        copy.recipe = self.recipe
        return copy


def make_pipeline(*steps: Any) -> ScenePipeline:
    """Chain steps into a pipeline that reads labels and groups from `Scenes`.

    Parameters
    ----------
    *steps : estimator
        Transformers, optionally followed by a classifier. A step's name is its class name in lower case.

    Returns
    -------
    ScenePipeline

    Examples
    --------
    >>> from scene_lib.classifiers import LinearSVM
    >>> from scene_lib.features.gist import Gist
    >>> list(make_pipeline(Gist(), LinearSVM()).named_steps)
    ['gist', 'linearsvm']
    """
    return ScenePipeline(pipeline.make_pipeline(*steps).steps)


def compute_log_probabilities(probabilities: np.ndarray) -> np.ndarray:
    """Return float64 logarithms of `probabilities`, which are clipped so that the result is finite.

    Parameters
    ----------
    probabilities : ndarray of shape (..., classes)

    Returns
    -------
    ndarray of shape (..., classes)
    """
    return np.log(probabilities.astype(np.float64).clip(1e-30))


def check_depth(model: Any, X: Any, fitting: bool = True) -> None:
    """Raise `InputError` if a part reads depth and `X` has none. Training-only parts count only when `fitting`.

    Parameters
    ----------
    model : estimator
        The model, whose nested estimators are all checked.
    X : Scenes or features
        The model's input. Only `Scenes` are checked.
    fitting : bool, default=True
        Whether `X` is the input of `fit`, as opposed to a prediction method.
    """
    parts = list(walk_estimators(model))
    training_only = [getattr(part, name) for part in parts for name in get_tag(part, "training_only_parameters")]
    inactive_parts = [] if fitting else list(walk_estimators(training_only))
    if isinstance(X, Scenes) and any(get_tag(part, "needs_depth") and part not in inactive_parts for part in parts):
        require_depth(X, (getattr(model, "recipe", None) or {}).get("method", "This model"))


def _convert_input(X: Any) -> Any:
    """Return features unchanged, and convert anything else to `Scenes`."""
    is_matrix = getattr(X, "ndim", 0) == 2 or (isinstance(X, list | tuple) and X and isinstance(X[0], list | tuple))
    return X if is_matrix or torch.is_tensor(X) or isinstance(X, LocalFeatures) else as_scenes(X)


def resolve_training_data(X: Any, y: Any, groups: Any) -> tuple[Any, Any, Any]:
    """Return `X`, `y` and `groups`. Missing labels and groups are read from `X` if it is `Scenes`.

    Parameters
    ----------
    X : Scenes, sequence of images, LocalFeatures or array-like of shape (images, dim)
    y, groups : array-like of shape (images,), or None

    Returns
    -------
    X : Scenes, LocalFeatures or array-like of shape (images, dim)
        Images are converted to `Scenes`, and features are unchanged.
    y, groups : array-like of shape (images,), or None
    """
    X = _convert_input(X)
    if isinstance(X, Scenes):
        if y is None and any(scene.label != "" for scene in X):
            y = X.labels
        if groups is None:
            groups = X.groups
    if y is not None and len(y) != len(X):
        raise InputError(f"There are {len(X)} images but {len(y)} labels.")
    return X, y, groups


def get_group_arguments(estimator: Any, groups: Any) -> dict[str, Any]:
    """Return the keyword arguments that pass `groups` to `estimator.fit`, if it takes them.

    Parameters
    ----------
    estimator : estimator
    groups : array-like of shape (images,), or None

    Returns
    -------
    dict
        `{"groups": groups}`, or an empty dictionary.
    """
    return {"groups": groups} if has_fit_parameter(estimator, "groups") else {}


class _Branches(Part):
    """Named estimators on one input. Their parameters are addressed as `name__parameter`."""

    branches: Mapping[str, Any]
    weights: Mapping[str, float] | None

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        params = super().get_params(deep=False)
        for name, branch in self.branches.items() if deep else ():
            params[name] = branch
            params |= {f"{name}__{key}": value for key, value in branch.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        branches = params.pop("branches", self.branches)
        self.branches = {name: params.pop(name, branch) for name, branch in branches.items()}
        return super().set_params(**params)

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        self._fit_branches("fit", X, y, groups)
        return self

    def _fit_branches(self, method: str, X: Any, y: Any, groups: Any) -> list[Any]:
        if not self.branches:
            raise InputError(f"{type(self).__name__} has no branches: give it at least one layer, scale or model.")
        self.factors_ = [(self.weights or {}).get(name, 1.0) for name in self.branches]
        if unknown := set(self.weights or {}) - set(self.branches):
            raise InputError(f"There are weights for {sorted(unknown)}, but the branches are {list(self.branches)}.")
        X, y, groups = resolve_training_data(X, y, groups)
        return [
            getattr(branch, method)(X, y, **get_group_arguments(branch, groups)) for branch in self.branches.values()
        ]


class Join(_Branches, Step):
    """Concatenate the weighted vectors of several branches into `(images, total_dim)`.

    Vectors are not rescaled: end each branch with `Normalise` to give them equal norms.

    Parameters
    ----------
    branches : mapping of str to estimator
        Estimators that take the same input. Their parameters are addressed as `name__parameter`.
    weights : mapping of str to float, optional
        The weight of each named branch. The default is 1.
    """

    def __init__(self, branches: Mapping[str, Any], weights: Mapping[str, float] | None = None) -> None:
        self.branches = branches
        self.weights = weights

    def fit_transform(self, X: Any, y: Any = None, groups: Any = None, **_: Any) -> torch.Tensor:
        return self._combine_weighted(self._fit_branches("fit_transform", X, y, groups))

    def transform(self, X: Any) -> torch.Tensor:
        return self._combine_weighted([branch.transform(X) for branch in self.branches.values()])

    def _combine_weighted(self, blocks: list[Any]) -> torch.Tensor:
        return self._combine_blocks(
            [as_vectors(block) * factor for block, factor in zip(blocks, self.factors_, strict=True)]
        )

    def _combine_blocks(self, blocks: list[torch.Tensor]) -> torch.Tensor:
        return torch.cat(blocks, 1)


class Merge(Join):
    """Early fusion: combine the branches' weighted vectors element-wise into `(images, max_dim)`.

    A shorter vector is tiled to the length of the longest.

    Parameters
    ----------
    branches : mapping of str to estimator
        Estimators that take the same input. Their parameters are addressed as `name__parameter`.
    rule : {"sum", "product"}, default="sum"
        The element-wise operation.
    weights : mapping of str to float, optional
        The weight of each named branch. The default is 1.
    """

    def __init__(
        self, branches: Mapping[str, Any], rule: str = "sum", weights: Mapping[str, float] | None = None
    ) -> None:
        super().__init__(branches, weights)
        self.rule = rule

    def _combine_blocks(self, blocks: list[torch.Tensor]) -> torch.Tensor:
        _validate_rule(self.rule)
        columns = torch.arange(max(block.shape[1] for block in blocks), device=blocks[0].device)
        stacked = torch.stack([block[:, columns % block.shape[1]] for block in blocks])
        return stacked.sum(0) if self.rule == "sum" else stacked.prod(0)


def _validate_rule(rule: str) -> None:
    if rule not in ("sum", "product"):
        raise InputError(f"rule must be 'sum' or 'product', not {rule!r}.")


def fuse_scores(log_probabilities: torch.Tensor, rule: str, weights: torch.Tensor) -> torch.Tensor:
    """Combine several classifiers' outputs into logits.

    Parameters
    ----------
    log_probabilities : Tensor of shape (classifiers, images, classes)
    rule : {"sum", "product"}
        The logits are the logarithm of `Σ w p` or of `Π p^w`.
    weights : Tensor of shape (classifiers,)

    Returns
    -------
    Tensor of shape (images, classes)
    """
    _validate_rule(rule)
    weights = weights[:, None, None]
    return (log_probabilities + weights.log()).logsumexp(0) if rule == "sum" else (weights * log_probabilities).sum(0)


class Fuse(ClassifierMixin, _Branches):
    """Late fusion: combine the class probabilities of several classifiers.

    Parameters
    ----------
    branches : mapping of str to estimator
        Estimators that take the same input. Their parameters are addressed as `name__parameter`.
    rule : {"sum", "product"}, default="sum"
        The fused probability is proportional to `Σ w p` or to `Π p^w`.
    weights : mapping of str to float, optional
        The weight of each named branch. The default is 1.
    """

    def __init__(
        self, branches: Mapping[str, Any], rule: str = "sum", weights: Mapping[str, float] | None = None
    ) -> None:
        self.branches = branches
        self.rule = rule
        self.weights = weights

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        _validate_rule(self.rule)
        self.classes_ = self._fit_branches("fit", X, y, groups)[0].classes_
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        stacked = np.stack([branch.predict_proba(X) for branch in self.branches.values()])
        log_probabilities = torch.from_numpy(compute_log_probabilities(stacked))
        return fuse_scores(log_probabilities, self.rule, log_probabilities.new_tensor(self.factors_)).softmax(1).numpy()

    def predict(self, X: Any) -> np.ndarray:
        return self.classes_[self.predict_proba(X).argmax(1)]
