"""The registry of methods.

A recipe is a function, decorated with `@method`, that builds a method's estimator. Its metadata, a `Card`, is parsed
from the source without executing it, so listing methods does not import torch.
The arguments of `@method` must therefore be literals.

A control is a baseline method that others are compared with on the same backbone. A method's global feature is its
backbone's top-layer feature of the whole image. The protocol is the library's standard evaluation setting.
"""

from __future__ import annotations

import ast
import csv
import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

from scene_lib.runtime.errors import InputError

if TYPE_CHECKING:
    from scene_lib.compose import ScenePipeline

Recipe = TypeVar("Recipe", bound=Callable[..., Any])
# The family of the baselines, which `list_methods` omits by default.
CONTROL_FAMILY = "control"
# Maps a control to its replacement for methods that use other backbones.
JOINED_CONTROLS = {"imagenet-cnn": "joined-probe", "rgbd-concat": "joined-rgbd"}
Fidelity = Literal["faithful", "from-description", "adapted"]


@dataclass(frozen=True)
class Card:
    """A method's metadata, available without building it.

    Parameters
    ----------
    name, family, cite, fidelity, deviations, needs, control
        As in `method`.
    summary : str
        The recipe's docstring.
    module : str
        The module that defines the recipe.
    """

    name: str
    family: str
    cite: str
    summary: str
    module: str
    fidelity: Fidelity = "from-description"
    deviations: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()
    control: str | None = None

    @property
    def requires_specific_weights(self) -> bool:
        """Whether the method requires one specific checkpoint, which may be unavailable."""
        return any(need.endswith("-weights") for need in self.needs)

    @property
    def year(self) -> int | None:
        """The year in the citation key `cite`, if it has one."""
        return int(match[0]) if (match := re.search(r"\d{4}", self.cite)) else None


class Published(NamedTuple):
    """An accuracy, as a fraction, that `source` reports under its own protocol and `backbone`."""

    method: str
    dataset: str
    accuracy: float
    backbone: str
    source: str


_recipes: dict[str, Callable[..., Any]] = {}


def method(
    name: str,
    *,
    family: str,
    cite: str,
    fidelity: Fidelity = "from-description",
    deviations: tuple[str, ...] = (),
    needs: tuple[str, ...] = (),
    control: str | None = None,
) -> Callable[[Recipe], Recipe]:
    """Create a decorator that registers a recipe: a function that returns a pipeline.

    Parameters
    ----------
    name : str
        The method's unique name.
    family : str
        The group in which it is listed.
    cite : str
        The BibTeX key of its source.
    fidelity : {"faithful", "from-description", "adapted"}, default "from-description"
        How closely the implementation follows the source.
    deviations : tuple of str, default ()
        Every known difference from the source.
    needs : tuple of str, default ()
        Its requirements beyond RGB images, such as "weights" or "depth".
    control : str, optional
        The baseline method that it is compared with on the same backbone.

    Returns
    -------
    callable
        Returns the recipe unchanged. The recipe's docstring becomes the method's summary.
    """

    def register_recipe(recipe: Recipe) -> Recipe:
        module = recipe.__module__
        if name in _load_cards() and _load_cards()[name].module != module:
            raise InputError(f"A method named {name!r} is already registered. Choose another name.")
        summary = inspect.getdoc(recipe) or ""
        _load_cards()[name] = Card(name, family, cite, summary, module, fidelity, deviations, needs, control)
        _recipes[name] = recipe
        return recipe

    return register_recipe


def list_methods(family: str | None = None) -> list[str]:
    """List the registered methods.

    Parameters
    ----------
    family : str, optional
        List only this family. By default, every family except "control".

    Returns
    -------
    list of str
        The names, sorted.
    """
    families = sorted({card.family for card in _load_cards().values()})
    if family is not None and family not in families:
        raise InputError(f"No method is in the family {family!r}. The families are {', '.join(families)}.")
    selected_families = {family} if family else set(families) - {CONTROL_FAMILY}
    return sorted(name for name, card in _load_cards().items() if card.family in selected_families)


def is_method(name: str) -> bool:
    """Return whether a method is registered.

    Parameters
    ----------
    name : str
        A method name, such as "gist".

    Returns
    -------
    bool
        True for an exact match.
    """
    return name in _load_cards()


def method_card(name: str) -> Card:
    """Look up a method's metadata.

    Parameters
    ----------
    name : str
        A registered method. For any other name, the `InputError` suggests the closest one.

    Returns
    -------
    Card
    """
    if name not in _load_cards():
        suggestion = "".join(f" Did you mean {match!r}?" for match in get_close_matches(name, _load_cards(), 1))
        raise InputError(f"Unknown method {name!r}.{suggestion} `scene-lib methods` lists them.")
    return _load_cards()[name]


def import_recipe(name: str) -> Callable[..., Any]:
    """Import a method's recipe.

    Parameters
    ----------
    name : str
        A registered method.

    Returns
    -------
    callable
        The function that returns its pipeline.
    """
    import_module(method_card(name).module)
    return _recipes[name]


def get_recipe_defaults(name: str, backbone: str | None = None) -> dict[str, Any]:
    """Look up the default values of a recipe's parameters.

    Parameters
    ----------
    name : str
        A registered method.
    backbone : str, optional
        A replacement for the recipe's backbone. If the recipe runs at the protocol's 224 pixels, the default `size`
        becomes this backbone's. A recipe with a larger `size`, or with `sizes`, defines its scales itself.

    Returns
    -------
    dict of str to object
    """
    defaults = {key: parameter.default for key, parameter in inspect.signature(import_recipe(name)).parameters.items()}
    if isinstance(backbone, str) and "backbone" in defaults and "sizes" not in defaults:
        from scene_lib.features.weights.preprocessing import PROTOCOL_SIZE, get_preprocessing

        if defaults.get("size") == PROTOCOL_SIZE:
            defaults["size"] = get_preprocessing(backbone).size
    return defaults


def create_method(
    name: str,
    with_global: bool | str = False,
    regularisers: str | Sequence[str] | Mapping[str, float] = (),
    **overrides: Any,
) -> ScenePipeline:
    """Build a method's pipeline.

    Parameters
    ----------
    name : str
        A name from `list_methods`.
    with_global : bool or str, default False
        Combine the method with the global feature of the named backbone or, if True, of the method's own.
    regularisers : str, sequence of str, or mapping of str to float, default ()
        Terms to add to the loss of a method that trains a network: names, or names with their weights.
        `scene_lib.networks.regularisers.Regularised` lists them.
    **overrides
        Arguments of the recipe. A scalar is accepted where it takes a tuple. With `backbone` and no `size`, a recipe
        that runs at 224 pixels runs at the size that the backbone was trained at.

    Returns
    -------
    ScenePipeline
        Unfitted, with `fit`, `predict` and `predict_proba`.

    Examples
    --------
    >>> import scene_lib as sl
    >>> model = sl.create_method("tiny-image", size=8)
    >>> list(model.named_steps)
    ['tinyimage', 'nearestneighbour']
    >>> model.recipe
    {'method': 'tiny-image', 'overrides': {'size': 8}}
    """
    defaults = get_recipe_defaults(name, overrides.get("backbone"))
    if unknown := sorted(overrides.keys() - defaults.keys()):
        raise InputError(f"{name} has no parameter {unknown[0]!r}. It takes: {', '.join(defaults) or 'none'}.")
    scalar_keys = {key for key, value in overrides.items() if isinstance(value, int | float | str)}
    overrides |= {key: (overrides[key],) for key in scalar_keys if isinstance(defaults[key], tuple)}
    default_size = {"size": defaults["size"]} if "size" in defaults else {}
    model = import_recipe(name)(**default_size | overrides)
    changed_parameters = {key: value for key, value in overrides.items() if repr(value) != repr(defaults[key])}
    if regularisers:
        from scene_lib.networks.regularisers import add_regularisers, resolve_term_weights

        changed_parameters["regularisers"] = resolve_term_weights(regularisers)
        add_regularisers(model, changed_parameters["regularisers"])
    if with_global:
        from scene_lib.methods.probes import join_global

        method_backbone = (defaults | overrides).get("backbone", "resnet18")
        model = join_global(model, method_backbone if with_global is True else with_global)
        changed_parameters["with_global"] = with_global
    model.recipe = {"method": name, "overrides": changed_parameters}
    return model


@cache
def read_published_accuracies() -> list[Published]:
    """Read the accuracies that the literature reports.

    Returns
    -------
    list of Published
        The rows of `published.csv`.
    """
    with Path(__file__).with_name("published.csv").open(encoding="utf-8", newline="") as file:
        _, *rows = csv.reader(file)
    return [Published(name, dataset, float(accuracy), *setup) for name, dataset, accuracy, *setup in rows]


@cache
def _load_cards() -> dict[str, Card]:
    return {card.name: card for path in Path(__file__).parent.glob("*.py") for card in parse_cards(path)}


def parse_cards(path: Path) -> Iterator[Card]:
    """Parse the `@method` decorators of a module without importing it.

    Parameters
    ----------
    path : Path
        A source file in this package.

    Yields
    ------
    Card
    """
    for function in ast.parse(path.read_bytes()).body:
        match function:
            case ast.FunctionDef(decorator_list=[ast.Call(func=ast.Name("method"), args=[name], keywords=keywords)]):
                options = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in keywords}
                summary, module = ast.get_docstring(function) or "", f"{__package__}.{path.stem}"
                yield Card(ast.literal_eval(name), summary=summary, module=module, **options)
