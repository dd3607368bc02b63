"""The base classes of parts: the scikit-learn estimators, computing with torch, from which methods are composed.

A group is a set of images that are not independent, such as duplicates or frames of one location. A `Network` is a
classifier trained by gradient descent. Its streams are the transformers that supply its inputs, and its teacher is a
frozen transformer whose outputs are extra training targets.
"""

import uuid
from collections.abc import Iterator
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from scene_lib.runtime.devices import get_device
from scene_lib.runtime.errors import InputError
from scene_lib.runtime.identity import compute_digest, is_installed

FitKind = Literal["stateless", "frozen", "learned"]


class Part(BaseEstimator):
    """The base class of the library's estimators.

    The constructor only stores its arguments. Fitted state is stored as tensors, in attributes that end in an
    underscore. A part that draws random numbers has a `seed`. One that holds out data takes `groups` in `fit`.

    Attributes
    ----------
    version : int
        Incremented by any change to the part's output, which invalidates the stored results that use the part.
    chaotic : bool
        Whether a rounding error can lead `fit` to another local optimum, as another seed would.
    needs_depth : bool
        Whether the part reads depth. A pipeline that contains it raises `InputError` for scenes without depth.
    training_only_parameters : tuple of str
        The parameters whose estimators run in `fit` but not in prediction, such as a teacher.
    standardise_outputs : bool
        Whether a `Network` standardises the part's outputs, when the part is one of its input streams.
    fit_kind : {"stateless", "frozen", "learned"}
        Whether `fit` does nothing, stores only state that is independent of the data, or learns from the data.
        A subclass that overrides `fit` is "learned" unless it declares otherwise: read it with `get_fit_kind`.
    """

    version: ClassVar[int] = 1
    chaotic: ClassVar[bool] = False
    needs_depth: ClassVar[bool] = False
    training_only_parameters: ClassVar[tuple[str, ...]] = ()
    standardise_outputs: ClassVar[bool] = True
    fit_kind: ClassVar[FitKind] = "learned"


class Step(Part):
    """A part that transforms its input. It is stateless unless it overrides `fit`."""

    fit_kind: ClassVar[FitKind] = "stateless"

    def fit(self, X: Any, y: Any = None) -> Self:
        return self

    def transform(self, X: Any) -> Any:
        raise NotImplementedError

    def fit_transform(self, X: Any, y: Any = None, **params: Any) -> Any:
        return self.fit(X, y, **params).transform(X)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = get_fit_kind(self) != "stateless"
        return tags


def get_tag(estimator: Any, name: str) -> Any:
    """Return a tag that `Part` declares. An estimator of another class may set it too, and has the same default.

    Parameters
    ----------
    estimator : estimator
    name : str
        A class attribute of `Part`, such as "needs_depth".

    Returns
    -------
    object
        The estimator's value, or `Part`'s default.
    """
    return getattr(estimator, name, getattr(Part, name))


def get_fit_kind(estimator: Any) -> FitKind:
    """Return the `fit_kind` of `estimator`. It is not inherited across a class that overrides `fit`.

    Parameters
    ----------
    estimator : estimator

    Returns
    -------
    {"stateless", "frozen", "learned"}
    """
    namespaces = (vars(cls) for cls in type(estimator).__mro__ if vars(cls).keys() & {"fit", "fit_kind"})
    return next(namespaces, vars(Part)).get("fit_kind", "learned")


def as_vectors(X: Any) -> torch.Tensor:
    """Convert `X` to a float32 tensor of shape `(rows, dim)` on the device, and check that it is finite.

    Parameters
    ----------
    X : Tensor or array-like of shape (rows, dim)

    Returns
    -------
    Tensor of shape (rows, dim)
    """
    vectors = torch.as_tensor(
        X if torch.is_tensor(X) else np.array(X, np.float32), dtype=torch.float32, device=get_device()
    )
    if vectors.ndim != 2 or not vectors.numel():
        raise InputError(f"X must be a non-empty matrix of shape (rows, dim), not {tuple(vectors.shape)}.")
    is_finite = vectors.sum(1).isfinite()
    if not is_finite.all():
        invalid_rows = (~is_finite).nonzero()[:, 0].tolist()
        raise InputError(
            f"X contains NaN or infinity in {len(invalid_rows)} of {len(vectors)} rows; the first is row "
            f"{invalid_rows[0]}. Remove or impute those values."
        )
    return vectors


def validate_counts(part: Part, *names: str, allow_sequence: bool = False) -> None:
    """Raise `InputError` unless each named parameter is a positive integer or, if allowed, a sequence of them.

    Parameters
    ----------
    part : Part
        The estimator to validate.
    *names : str
        The parameters' names.
    allow_sequence : bool, default=False
        Whether a non-empty sequence of positive integers is valid.
    """
    for name in names:
        value = getattr(part, name)
        items = np.ravel(value).tolist() if allow_sequence else [value]
        if not items or not all(isinstance(item, int | np.integer) and item > 0 for item in items):
            raise InputError(f"{type(part).__name__}: {name} must be a positive integer, not {value!r}.")


def validate_positive(part: Part, *names: str, allow_zero: bool = False) -> None:
    """Raise `InputError` unless each named parameter is finite and positive or, with `allow_zero`, non-negative.

    Parameters
    ----------
    part : Part
        The estimator to validate.
    *names : str
        The parameters' names.
    allow_zero : bool, default=False
        Whether 0 is valid.
    """
    for name in names:
        value = getattr(part, name)
        if not isinstance(value, int | float) or not 0 <= value < torch.inf or not (allow_zero or value):
            expected = "a number of at least 0" if allow_zero else "a positive number"
            raise InputError(f"{type(part).__name__}: {name} must be {expected}, not {value!r}.")


def walk_estimators(model: Any) -> Iterator[BaseEstimator]:
    """Yield `model`, if it is an estimator, and then every estimator nested in it.

    Parameters
    ----------
    model : object
        An estimator, or a dictionary, list or tuple that contains estimators.

    Returns
    -------
    iterator of BaseEstimator
        In depth-first pre-order, including the estimators in fitted attributes.
    """
    if isinstance(model, BaseEstimator):
        yield model
        model = vars(model)
    if isinstance(model, dict | list | tuple):
        for child in model.values() if isinstance(model, dict) else model:
            yield from walk_estimators(child)


def describe_model(model: Any) -> Any:
    """Convert a model's parts, versions and parameters to plain JSON values.

    Users' classes, modules and functions appear with a digest of their content, so two equal descriptions mean the
    same computation. An object that has no digest gets a random identifier, so it equals no other.

    Parameters
    ----------
    model : object
        An estimator, or the value of one of its parameters.

    Returns
    -------
    dict, list, str, number or None
        A pipeline gives a list with one dictionary per step.
    """
    if isinstance(model, Pipeline):
        # A pipeline's other parameters do not affect its output, and vary between scikit-learn releases.
        return [describe_model(step) for _, step in model.steps]
    if isinstance(model, BaseEstimator):
        cls, parameters = type(model), model.get_params(deep=False)
        description = {"part": cls.__name__, "version": getattr(model, "version", 0), **describe_model(parameters)}
        if not is_installed(cls.__module__):
            state = {name: value for name, value in vars(model).items() if not name.endswith("_")}
            description["__digest__"] = _identify_content((cls, state))
        return description
    if isinstance(model, dict):
        return {name: describe_model(value) for name, value in model.items()}
    if isinstance(model, list | tuple):
        return [describe_model(value) for value in model]
    if isinstance(model, np.ndarray | np.generic | torch.Tensor):
        return describe_model(model.tolist())
    if isinstance(model, str | int | float | None):
        return model
    return f"{getattr(model, '__name__', type(model).__name__)}@{_identify_content(model)}"


def _identify_content(value: Any) -> str:
    return (compute_digest(value) or uuid.uuid4().hex)[:16]
