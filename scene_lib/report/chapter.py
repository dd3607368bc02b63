"""Chapter support: data and weights, or a notice that they are missing, and text on methods and results.

A card is a method's metadata in the registry. A recipe is the function that builds a method's pipeline, and fidelity is
how closely it follows its paper. A method's control is the baseline that it is compared with: a linear probe on the
same backbone. The budget is "full", the whole dataset, or "quick", a subset of each class. `Checked` is Markdown text
with the measurements that it contains.
"""

import inspect
from collections.abc import Mapping, Sequence

from IPython.display import display

from scene_lib.checked import Checked, Measured, escape_markdown, format_table, say
from scene_lib.data.datasets import QUICK_PER_CLASS, load_dataset
from scene_lib.data.scenes import Scenes
from scene_lib.evaluation.comparison import Comparison
from scene_lib.evaluation.result import Result
from scene_lib.features.weights import find_weights
from scene_lib.methods.registry import JOINED_CONTROLS, import_recipe, method_card, read_published_accuracies
from scene_lib.runtime.errors import UnavailableError


def dataset_or_rooms(name: str, budget: str, per_class: int = QUICK_PER_CLASS) -> Scenes:
    """Load a chapter's dataset, and display its size or a notice that it is unavailable.

    Parameters
    ----------
    name, budget, per_class
        As in `load_dataset`.

    Returns
    -------
    Scenes
        The dataset, or the rendered `rooms` if it is unavailable.
    """
    scenes = load_optional_dataset(name, budget, per_class, "The live experiments run on the rendered `rooms` instead")
    if scenes is None:
        return load_dataset("rooms", budget, per_class)
    display(
        say(
            "The live experiments run on ",
            measure_image_count(scenes),
            f" images of `{name}`. {scenes.about.note}".rstrip(),
        )
    )
    return scenes


def load_optional_dataset(
    name: str, budget: str, per_class: int = QUICK_PER_CLASS, instead: str = "This experiment is skipped"
) -> Scenes | None:
    """Load a dataset, or display a notice that it is unavailable.

    Parameters
    ----------
    name, budget, per_class
        As in `load_dataset`.
    instead : str
        The notice's statement of what the chapter does without the dataset.

    Returns
    -------
    Scenes or None
        None if the dataset is unavailable.
    """
    try:
        return load_dataset(name, budget, per_class)
    except UnavailableError:
        _display_notice(
            f"**`{name}` is not available here.** {instead}, so only the recorded results say anything about it. "
            f"`scene-lib data download {name}` fetches it, or says how to."
        )
        return None


def has_weights(*backbones: str) -> bool:
    """Check that pretrained weights are available, downloading them if necessary.

    Parameters
    ----------
    *backbones : str
        Backbone names.

    Returns
    -------
    bool
        False if any is unavailable, in which case a notice is displayed.
    """
    try:
        for backbone in backbones:
            find_weights(backbone)
    except UnavailableError as error:
        _display_notice(f"**This experiment is skipped.** {escape_markdown(str(error))}")
        return False
    return True


def measure_image_count(scenes: Scenes) -> Measured:
    """Measure the size of a dataset, for a chapter's text.

    Parameters
    ----------
    scenes : Scenes
        The dataset.

    Returns
    -------
    Measured
        The image count, with zero tolerance.
    """
    return Measured("images", len(scenes), 0, scenes.fingerprint, ",.0f")


def format_recipe(name: str) -> Checked:
    """Format a method's source, with its fidelity and deviations.

    Parameters
    ----------
    name : str
        A registered method.

    Returns
    -------
    Checked
        Markdown, with the source in a code block.
    """
    card, source = method_card(name), inspect.getsource(import_recipe(name))
    code = source[source.index("\ndef ") + 1 :]
    deviations = "".join(f"\n- {escape_markdown(deviation)}" for deviation in card.deviations)
    deviation_text = f" It differs from its source in these ways:\n{deviations}" if deviations else ""
    return say(f"```python\n{code}```\n\nThe fidelity of `{name}` is **{card.fidelity}**.{deviation_text}\n")


def format_card(name: str) -> Checked:
    """Format a method's idea, recipe, citation, control and published figures.

    Parameters
    ----------
    name : str
        A registered method.

    Returns
    -------
    Checked
        A Markdown section whose heading is `name`.
    """
    card = method_card(name)
    idea = card.summary.partition("\n\n")[0]
    facts = [f"Family: {card.family}.", f'Source: [{card.cite}](bibliography.md "cite:{card.cite}").']
    alternative_control = (
        f", or `{JOINED_CONTROLS[card.control]}` on other networks" if card.control in JOINED_CONTROLS else ""
    )
    facts += [f"Control: `{card.control}`{alternative_control}."] * bool(card.control)
    facts += [f"Needs: {', '.join(card.needs)}."] * bool(card.needs)
    published_list = "".join(
        f"\n- {row.accuracy:.1%} on `{row.dataset}`{f' with {row.backbone}' * bool(row.backbone)} ({row.source})"
        for row in read_published_accuracies()
        if row.method == name
    )
    return say(
        f"## {name}\n\n{idea}\n\n{' '.join(facts)}\n\n",
        format_recipe(name),
        f"\nPublished:\n{published_list}\n" * bool(published_list),
    )


def describe_comparison(first: Result, second: Result) -> str:
    """State whether one result is better or worse than another, by their paired 95% interval.

    Parameters
    ----------
    first, second : Result
        Results on the same splits.

    Returns
    -------
    str
        A Markdown clause that ends with the gain of `first` over `second`, in percentage points.
    """
    gain = first.versus(second)
    verdict = "is ahead of" if gain.low > 0 else "is behind" if gain.high < 0 else "cannot be told apart from"
    return f"`{first.title}` {verdict} `{second.title}` on `{first.dataset}`, at {first.format_gain(second)} points"


def summarise_gains(results: Comparison) -> str:
    """Group recorded methods by the sign of their paired intervals against their controls.

    Parameters
    ----------
    results : Comparison
        The methods' results, with those of their controls.

    Returns
    -------
    str
        Markdown that lists the methods as ahead of the control, behind it or not significantly different.
    """
    return _format_verdicts(results.with_controls(), "ahead of the control", "behind it", "not told apart from it")


def summarise_ablations(*panels: Mapping[str, tuple[Result, Result]]) -> Checked:
    """Group ablated components by the sign of their paired intervals.

    Parameters
    ----------
    *panels : mapping of str to tuple of Result
        Each maps a component's name to the results with it and without it.

    Returns
    -------
    Checked
        A Markdown list with one item per mapping.
    """
    return say(*(f"- {_format_verdicts(pairs, 'helps', 'hurts', 'no clear effect')}.\n" for pairs in panels))


def _format_verdicts(pairs: Mapping[str, tuple[Result, Result]], ahead: str, behind: str, inconclusive: str) -> str:
    gains = {title: first.versus(second) for title, (first, second) in pairs.items()}
    groups = {
        ahead: [title for title, gain in gains.items() if gain.low > 0],
        behind: [title for title, gain in gains.items() if gain.high < 0],
        inconclusive: [title for title, gain in gains.items() if gain.low <= 0 <= gain.high],
    }
    lists = (f"{verdict}: {', '.join(map('`{}`'.format, titles)) or 'none'}" for verdict, titles in groups.items())
    return f"On `{next(iter(pairs.values()))[0].dataset}`, {'; '.join(lists)}"


def _display_notice(text: str) -> None:
    display(Checked(say(f"> {text}").template, unavailable=True))


def tabulate_modalities(
    runs: Mapping[str, Sequence[Result]], published_figures: Mapping[str, str] | None = None
) -> Checked:
    """Tabulate each method's accuracy by modality, and its gain from depth.

    Parameters
    ----------
    runs : mapping of str to sequence of Result
        Maps a method to its RGB, depth and RGB-D results, in that order.
    published_figures : mapping of str to str, optional
        Maps a method to the text of its published accuracies.

    Returns
    -------
    Checked
        A Markdown table.
    """
    header = [
        "Method",
        "RGB",
        "Depth",
        "Both",
        "Both over RGB (95% interval)",
        *["Published"] * bool(published_figures),
    ]
    rows = [
        [
            name,
            *(str(result.headline) for result in results),
            str(results[2].format_gain(results[0])),
            *([published_figures.get(name, "")] if published_figures else []),
        ]
        for name, results in runs.items()
    ]
    return format_table(header, rows)
