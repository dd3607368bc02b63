"""Builds estimators from the state in a saved model, and validates that state against their classes.

A part is one of the library's estimators, and a `StoredPart` is its class name, version and attributes as read from a
file. Migrated state has been updated to the current release's names.
"""

import dis
import inspect
import re
from collections.abc import Collection, Iterator
from functools import cache
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from types import CodeType
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from scene_lib.networks.network import Network
from scene_lib.runtime.errors import InputError
from scene_lib.storage.migrations import StoredPart

# A pipeline's other attributes vary between scikit-learn releases.
PIPELINE_STATE = ("steps", "recipe", "temperature")
# Parameters whose estimators are fitted in place. Other parameters may contain unfitted templates.
FITTED_PARAMETERS = ("steps", "branches", "streams", "network", "model")
# Fitted attributes that a valid model may lack, by class name. Subclasses are included.
OPTIONAL_ATTRIBUTES: dict[str, tuple[str, ...]] = {
    "Classifier": ("held_out_loss_",),
    "KMeans": ("error_",),
    "RegionSource": ("fitted_",),
    "SemanticMaps": ("stand_in_",),
    "ShareableFilters": ("picks_",),
}


def resolve_class(name: str) -> Any:
    """Import an estimator class that a saved model may contain.

    A module is imported only if it is in this package and its source defines the class.

    Parameters
    ----------
    name : str
        The module and the class name, joined by a dot.

    Returns
    -------
    type
        An estimator defined in this library, or scikit-learn's `Pipeline`. Any other name raises `InputError`.
    """
    if name == "sklearn.pipeline.Pipeline":
        return Pipeline
    if re.fullmatch(r"scene_lib(\.[a-z]\w*)+\.\w+", name):
        module, _, class_name = name.rpartition(".")
        stem = Path(__file__).parents[2].joinpath(*module.split("."))
        source = stem / "__init__.py" if (stem / "__init__.py").is_file() else stem.with_suffix(".py")
        if source.is_file() and f"\nclass {class_name}(" in source.read_text(encoding="utf-8"):
            estimator_class = getattr(import_module(module), class_name)
            if issubclass(estimator_class, BaseEstimator):
                return estimator_class
    raise InputError(f"A saved model contains scene_lib's own parts only, and {name} is not one.")


def build_estimator(part: StoredPart, fitted: bool = True) -> Any:
    """Build an estimator, and those nested in it, from migrated state.

    Parameters
    ----------
    part : StoredPart
        The stored class name, version and state.
    fitted : bool
        Whether the estimator must be fitted. Otherwise it has all of its fitted attributes or none.

    Returns
    -------
    estimator
        The estimator. Another version, or unknown or missing state, raises `InputError`.
    """
    estimator_class = resolve_class(part.name)
    if part.version != (version := getattr(estimator_class, "version", 0)):
        raise InputError(f"{part.name} has version {part.version}, and version {version} gives different outputs")
    state = {
        name: _build_value(value, fitted and (name in FITTED_PARAMETERS or name.endswith("_")))
        for name, value in part.state.items()
    }
    parameter_names = ["steps"] if issubclass(estimator_class, Pipeline) else estimator_class._get_param_names()
    _reject_names(part, "lacks the parameters", set(parameter_names) - set(state))
    estimator = estimator_class(**{name: state[name] for name in parameter_names})
    attribute_names = list_fitted_attributes(estimator_class)
    known_names = PIPELINE_STATE if isinstance(estimator, Pipeline) else {*vars(estimator), *attribute_names}
    _reject_names(part, "has the unknown state", set(state).difference(known_names))
    if fitted or attribute_names & set(state):
        missing_names = attribute_names - _list_optional_attributes(estimator_class) - set(state)
        _reject_names(part, "lacks the fitted attributes", missing_names)
    vars(estimator).update(state)
    if isinstance(estimator, Network) and "state_" in state:
        # Raises RuntimeError for an unknown or missing state-dict key, or a wrong shape.
        estimator.build_trained_layers()
    return estimator


@cache
def list_fitted_attributes(estimator_class: type) -> frozenset[str]:
    """Return the fitted attributes that a class can have.

    They are read from its methods' bytecode, so that a new part needs no declaration.

    Parameters
    ----------
    estimator_class : type
        An estimator class.

    Returns
    -------
    frozenset of str
        The names with a trailing underscore that the library's methods assign, or that the class annotates.
    """
    bases = [base for base in estimator_class.__mro__ if base.__module__.startswith("scene_lib.")]
    methods = [inspect.unwrap(value) for base in bases for value in vars(base).values() if inspect.isfunction(value)]
    names = {name for method in methods for name in _iterate_assigned_attributes(method.__code__)}
    names.update(name for base in bases for name in inspect.get_annotations(base))
    return frozenset(name for name in names if name.endswith("_"))


def _iterate_assigned_attributes(code: CodeType) -> Iterator[str]:
    """Yield each `name` that `code`, or a function nested in it, assigns as `self.name`."""
    instructions = (instruction for instruction in dis.get_instructions(code) if instruction.opname != "EXTENDED_ARG")
    for load, store in pairwise(instructions):
        # From Python 3.13, one instruction can load two variables.
        target = load.argval[-1] if isinstance(load.argval, tuple) and load.argval else load.argval
        if store.opname == "STORE_ATTR" and target == "self":
            yield store.argval
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_assigned_attributes(constant)


def _list_optional_attributes(estimator_class: type) -> set[str]:
    return {name for base in estimator_class.__mro__ for name in OPTIONAL_ATTRIBUTES.get(base.__name__, ())}


def _build_value(value: Any, fitted: bool) -> Any:
    if isinstance(value, StoredPart):
        return build_estimator(value, fitted)
    if isinstance(value, dict):
        return {key: _build_value(item, fitted) for key, item in value.items()}
    return type(value)(_build_value(item, fitted) for item in value) if isinstance(value, list | tuple) else value


def _reject_names(part: StoredPart, problem: str, names: Collection[str]) -> None:
    if names:
        raise InputError(f"{part.name} {problem} {sorted(names)}")
