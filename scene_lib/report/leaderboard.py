"""The tables that compare all recorded methods.

A record is a result stored as a JSON file. A method's control is the baseline that it is compared with: a linear probe
on the same backbone. The global feature is the backbone's feature vector of the whole image. `Checked` is Markdown text
with the measurements that it contains. The survey is Zeng et al. (2021).
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np
from scipy.stats import norm

from scene_lib.checked import Checked, format_table, say
from scene_lib.evaluation.comparison import recorded_results
from scene_lib.evaluation.intervals import Estimate
from scene_lib.evaluation.result import Result
from scene_lib.evaluation.studies import DINOV2, LOCAL_ONLY_METHODS, read_recorded_modalities, recorded_study
from scene_lib.methods.registry import Card, Published, list_methods, method_card, read_published_accuracies
from scene_lib.report.chapter import tabulate_modalities
from scene_lib.report.sheets import format_csv

BACKBONE_CATEGORIES = ("No pre-trained network", "ResNet-18 or another trained on labels", "SigLIP or DINOv2")

# The survey's Table V on NYUD2: accuracy on RGB and on RGB-D, for the methods that report both.
PUBLISHED_DEPTH_ACCURACIES = {
    "macaff": (53.5, 63.9),
    "dcnn": (53.4, 67.5),
    "df2net": (61.1, 65.4),
    "trecgnet": (53.7, 67.5),
    "acm": (55.4, 67.4),
    "cbcl": (66.4, 69.7),
    "kfs": (53.5, 67.8),
    "msn": (53.5, 68.1),
}
# The survey's Table III on MIT67: accuracy without and with the global feature.
PUBLISHED_GLOBAL_ACCURACIES = {
    "sfv": (72.8, 79.0),
    "mfa-fs": (81.4, 87.2),
    "mfafvnet": (82.6, 87.9),
    "vsad": (84.9, 85.3),
}


class Entry(NamedTuple):
    """One row of a leaderboard.

    Attributes
    ----------
    result : Result
        The method's result under the full protocol.
    control : Result | None
        The result of its control, if it has one.
    few_shot : Result | None
        The method's result with ten training images per class, if recorded.
    """

    result: Result
    control: Result | None
    few_shot: Result | None

    @property
    def card(self) -> Card:
        """The method's metadata from the registry."""
        return method_card(self.result.method)

    @property
    def gain(self) -> Estimate | None:
        """The gain in mean-class accuracy over the control, with its paired interval."""
        return self.result.versus(self.control) if self.control else None

    @property
    def few_shot_accuracy(self) -> Estimate | None:
        """The mean-class accuracy with ten training images per class."""
        return self.few_shot.mean_class if self.few_shot else None

    @property
    def published(self) -> Published | None:
        """The published result of this method on this dataset."""
        return next(
            (row for row in read_published_accuracies() if row[:2] == (self.result.method, self.result.dataset)), None
        )

    @property
    def lacks_avx512(self) -> bool:
        """Whether the result was timed on a processor without AVX-512."""
        return "AVX512" not in self.result.device

    @property
    def backbone_category(self) -> str:
        """The element of `BACKBONE_CATEGORIES` that describes the method's backbones."""
        backbone = self.result.backbone or ""
        return BACKBONE_CATEGORIES[2 if "siglip" in backbone or DINOV2 in backbone else bool(backbone)]


def entries(dataset: str) -> list[Entry]:
    """Load the leaderboard of a dataset from the committed records.

    Parameters
    ----------
    dataset : str
        The dataset's name.

    Returns
    -------
    list[Entry]
        One entry per recorded method, in order of decreasing mean-class accuracy.
    """
    results, few_shot = recorded_results(dataset=dataset), recorded_study("ten-a-class", dataset)
    method_results = (result for result in results if result.title in list_methods())
    ranked = sorted(method_results, key=lambda result: (-result.mean_class_accuracy, result.method))
    few_shot_by_title = {result.title: result for result in few_shot}
    return [Entry(result, results.control_of(result), few_shot_by_title.get(result.title)) for result in ranked]


def _format_estimate(estimate: Estimate | None, sign: str = "") -> str:
    number_format = f"{{:{sign}z.1f}}"
    template = f"{number_format} ({number_format}{' to ' if sign else '–'}{number_format})"
    return template.format(*(100 * value for value in estimate[:3])) if estimate else ""


def format_leaderboard_table(rows: Sequence[Entry]) -> Checked:
    """Format a leaderboard, with accuracies in percent. A † marks run times measured without AVX-512.

    Parameters
    ----------
    rows : Sequence[Entry]
        The entries of one dataset.

    Returns
    -------
    Checked
        A Markdown table without its empty columns, followed by the protocol.
    """

    def format_row(entry: Entry) -> dict[str, str]:
        result, publication = entry.result, entry.published
        return {
            "Method": f"`{result.method}`",
            "Family": entry.card.family,
            "Mean-class": _format_estimate(result.mean_class),
            "Over control": _format_estimate(entry.gain, "+"),
            "Ten a class": _format_estimate(entry.few_shot_accuracy),
            "Networks": (result.backbone or "").replace(DINOV2, "dinov2").replace("_small_100", ""),
            "Dim.": f"{result.dimension:,}" if result.dimension else "",
            "Seconds": f"{result.seconds:.0f}" + "†" * entry.lacks_avx512,
            "Published": f"{100 * publication.accuracy:.1f}" + f" ({publication.backbone})" * bool(publication.backbone)
            if publication
            else "",
        }

    lines = list(map(format_row, rows))
    header = [name for name in lines[0] if any(line[name] for line in lines)]
    return say(
        format_table(header, [[line[name] for name in header] for line in lines]), f"\n{rows[0].result.protocol}"
    )


def format_leaderboard_csv(rows: Sequence[Entry]) -> str:
    """Format a leaderboard as CSV, with accuracies as fractions.

    Parameters
    ----------
    rows : Sequence[Entry]
        The entries.

    Returns
    -------
    str
        A header and one line per entry.
    """

    def flatten_estimate(name: str, estimate: Estimate | None) -> dict[str, Any]:
        values = [round(value, 4) for value in estimate[:3]] if estimate else [None] * 3
        return dict(zip((name, f"{name}_low", f"{name}_high"), values, strict=True))

    def build_row(entry: Entry) -> dict[str, Any]:
        result, card, publication = entry.result, entry.card, entry.published
        return {
            **{"method": card.name, "family": card.family, "year": card.year, "fidelity": card.fidelity},
            **{"dataset": result.dataset, "backbone": result.backbone},
            **flatten_estimate("mean_class_accuracy", result.mean_class),
            **{"accuracy": round(result.accuracy, 4), "control": entry.control and entry.control.method},
            **flatten_estimate("lead", entry.gain),
            **flatten_estimate("ten_a_class", entry.few_shot_accuracy),
            **{"dimension": result.dimension, "seconds": result.seconds, "device": result.device},
            **{
                "published": publication and publication.accuracy,
                "published_backbone": publication and publication.backbone,
            },
        }

    lines = list(map(build_row, rows))
    return format_csv(list(lines[0]), (list(line.values()) for line in lines))


def format_download_link(rows: Sequence[Entry]) -> Checked:
    """Format a link that embeds a leaderboard's CSV as a data URL.

    Parameters
    ----------
    rows : Sequence[Entry]
        The entries.

    Returns
    -------
    Checked
        An HTML anchor.
    """
    data_url = f"data:text/csv;charset=utf-8,{quote(format_leaderboard_csv(rows), safe=',')}"
    return say(f'<a download="leaderboard.csv" href="{data_url}">Download both tables as CSV</a>')


def compute_min_detectable_effect(pairs: Sequence[tuple[Result, Result]]) -> float:
    """Compute the gain that a paired 95% interval detects with 80% power, at the median standard error.

    Parameters
    ----------
    pairs : Sequence[tuple[Result, Result]]
        `(result, control)` pairs.

    Returns
    -------
    float
        The minimum detectable effect, as a fraction.
    """
    return float(
        norm.ppf([0.975, 0.8]).sum() * np.median([result.versus(control).standard_error for result, control in pairs])
    )


def format_resolution_table(groups: Mapping[str, Sequence[tuple[Result, Result]]]) -> Checked:
    """Format each dataset's median interval half-widths and minimum detectable effect.

    Parameters
    ----------
    groups : Mapping[str, Sequence[tuple[Result, Result]]]
        Maps a row's title to its `(result, control)` pairs.

    Returns
    -------
    Checked
        A Markdown table, in percentage points.
    """

    def format_row(name: str, pairs: Sequence[tuple[Result, Result]]) -> list[str]:
        accuracies, gains = (
            [result.mean_class for result, _ in pairs],
            [result.versus(control) for result, control in pairs],
        )
        half_widths = (
            50 * np.median([estimate.high - estimate.low for estimate in estimates])
            for estimates in (accuracies, gains)
        )
        test_count = pairs[0][0].summary()["n_test"]
        return [
            name,
            f"{test_count:,}",
            *(f"±{half_width:.1f}" for half_width in half_widths),
            f"{100 * compute_min_detectable_effect(pairs):.1f}",
        ]

    header = ["Data", "Test images", "One score", "A paired lead", "Smallest effect"]
    return format_table(header, [format_row(*group) for group in groups.items()])


def load_backbone_pairs() -> dict[str, tuple[tuple[Result, Result], tuple[Result, Result]]]:
    """Load the results of the methods recorded on both backbones, with ten training images per class.

    Returns
    -------
    dict
        Maps a method to `(result, control)` on ResNet-18 and `(result, control)` on DINOv2.
    """
    resnet_study, dinov2_study = recorded_study("ten-a-class", "scene15"), recorded_study("dinov2")
    return {
        result.method: (
            (resnet_study[result.method], resnet_study["imagenet-cnn"]),
            (result, resnet_study["dinov2-probe"]),
        )
        for result in dinov2_study
    }


def format_backbones_table() -> Checked:
    """Format each method's accuracy and gain over the linear probe, on ResNet-18 and on DINOv2.

    Returns
    -------
    Checked
        A Markdown table.
    """
    rows = [
        [f"`{name}`", method_card(name).family]
        + [
            cell
            for result, control in pairs
            for cell in (f"{100 * result.mean_class_accuracy:.1f}", _format_estimate(result.versus(control), "+"))
        ]
        for name, pairs in load_backbone_pairs().items()
    ]
    return format_table(["Method", "Family", "ResNet-18", "Over its probe", "DINOv2", "Over its probe"], rows)


def summarise_gains(name: str, pairs: Sequence[tuple[Result, Result]]) -> str:
    """Count the methods whose paired 95% interval is entirely above or below zero.

    Parameters
    ----------
    name : str
        The name of the group, which starts the sentence.
    pairs : Sequence[tuple[Result, Result]]
        `(result, control)` pairs.

    Returns
    -------
    str
        A sentence with both counts and the largest gain, without a full stop.
    """
    gains = [result.versus(control) for result, control in pairs]
    better_count, worse_count = sum(gain.low > 0 for gain in gains), sum(gain.high < 0 for gain in gains)
    return (
        f"{name}: of {len(gains)} methods, {better_count} {'is' if better_count == 1 else 'are'} ahead of the control "
        f"and {worse_count} behind it, and the largest lead is {100 * max(gain.value for gain in gains):.1f} points"
    )


def _format_accuracy_pairs(accuracies: Mapping[str, tuple[float, float]]) -> dict[str, str]:
    return {name: f"{before}%, {after}%" for name, (before, after) in accuracies.items()}


def format_global_feature_table() -> Checked:
    """Format the NYUD2 accuracies without and with the global feature, beside the survey's Table III.

    Returns
    -------
    Checked
        A Markdown table.
    """
    with_global, without_global = recorded_study("with-global", "nyud2"), recorded_results(LOCAL_ONLY_METHODS, "nyud2")
    pairs, published_cells = (
        ((without_global[name], with_global.where(name)[0]) for name in LOCAL_ONLY_METHODS),
        _format_accuracy_pairs(PUBLISHED_GLOBAL_ACCURACIES),
    )
    rows = [
        [
            baseline.method,
            str(baseline.headline),
            str(combined.headline),
            _format_estimate(combined.versus(baseline), "+"),
            published_cells.get(baseline.method, ""),
        ]
        for baseline, combined in pairs
    ]
    return format_table(["Method", "Alone", "Joined", "Gain (95% interval)", "Published, MIT67"], rows)


def format_depth_table() -> Checked:
    """Format the NYUD2 accuracies by modality, beside the survey's Table V.

    Returns
    -------
    Checked
        A Markdown table.
    """
    return tabulate_modalities(read_recorded_modalities("nyud2"), _format_accuracy_pairs(PUBLISHED_DEPTH_ACCURACIES))
