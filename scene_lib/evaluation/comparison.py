"""`Comparison`: several results as one table.

A record is a result stored as a JSON file. It is stale if its method's parameters or versions have since changed. A
recipe is the function that builds a method's pipeline, and overrides are its non-default arguments. Points are
percentage points. Cold seconds are the time of one split with an empty feature cache.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from scene_lib.checked import Checked, Fragment, escape_markdown, format_columns, format_table, say
from scene_lib.evaluation.records import RECORDS_DIRECTORY, is_stale, read_records
from scene_lib.evaluation.result import Result
from scene_lib.methods.registry import (
    JOINED_CONTROLS,
    get_recipe_defaults,
    is_method,
    method_card,
    read_published_accuracies,
)
from scene_lib.parts import describe_model

if TYPE_CHECKING:
    import pandas as pd


class Comparison:
    """An ordered table of results, indexed by position or by result title, that renders in a notebook.

    A method's control is a linear probe on the same backbone. The gain over it is shown if it is among the results.

    Parameters
    ----------
    results : iterable of Result
        The rows.
    recorded : bool
        Whether the results were read from records. If so, stale ones are marked.
    failures : mapping of str to str, optional
        The error message of each method that failed, by title.

    Examples
    --------
    >>> import scene_lib as sl
    >>> table = sl.recorded_results(["gist", "imagenet-cnn"], "scene15")
    >>> table["imagenet-cnn"].accuracy > table["gist"].accuracy
    True
    >>> len(table.where("gist"))
    1
    """

    def __init__(
        self, results: Iterable[Result], recorded: bool = False, failures: Mapping[str, str] | None = None
    ) -> None:
        self.results, self.recorded, self.failures = list(results), recorded, dict(failures or {})

    def __len__(self) -> int:
        return len(self.results)

    def __iter__(self) -> Iterator[Result]:
        return iter(self.results)

    def __getitem__(self, key: int | str) -> Result:
        if not isinstance(key, str):
            return self.results[key]
        matches = [result for result in self if result.title == key]
        if len(matches) != 1:
            raise KeyError(f"{len(matches)} results have the title {key!r}; expected exactly 1.")
        return matches[0]

    def where(self, method: str | None = None, **settings: Any) -> "Comparison":
        """Select results by method and by recipe parameters.

        Parameters
        ----------
        method : str, optional
            A method name. Default: all methods.
        **settings
            Required values of recipe parameters, whether defaults or overrides.

        Returns
        -------
        Comparison
            The matching results.
        """

        def is_match(result: Result) -> bool:
            backbone = result.overrides.get("backbone")
            defaults = get_recipe_defaults(result.method, backbone) if is_method(result.method) else {}
            parameters = describe_model(defaults) | result.overrides
            return method in (None, result.method) and describe_model(settings).items() <= parameters.items()

        return Comparison(filter(is_match, self), self.recorded)

    def summaries(self) -> list[dict[str, Any]]:
        """Return the rows that `--json` prints.

        Returns
        -------
        list of dict
            `Result.summary` of each result, with "stale" if the results are recorded.
        """
        return [result.summary() | ({"stale": is_stale(result)} if self.recorded else {}) for result in self]

    def to_frame(self) -> "pd.DataFrame":
        """Convert the summaries to a table.

        Returns
        -------
        pandas.DataFrame
            One row per result.
        """
        import pandas as pd

        return pd.DataFrame(self.summaries())

    def control_of(self, result: Result) -> Result | None:
        """Find the control of a result: the linear probe with the same weights and test images.

        Parameters
        ----------
        result : Result
            The result of a method.

        Returns
        -------
        Result or None
            The control, or None if it is not in this comparison.
        """
        control_name = method_card(result.method).control if is_method(result.method) else None
        titles = (control_name, JOINED_CONTROLS.get(control_name)) if control_name else ()
        controls = (
            candidate for candidate in self if candidate.title in titles and candidate.weights == result.weights
        )
        return next((candidate for candidate in controls if candidate.is_paired_with(result)), None)

    def with_controls(self) -> dict[str, tuple[Result, Result]]:
        """Pair each result with its control, omitting results that have none in this comparison.

        Returns
        -------
        dict of str to (Result, Result)
            The result and its control, by the result's title.
        """
        return {result.title: (result, control) for result in self if (control := self.control_of(result))}

    def _format_row(self, result: Result, escape: Callable[[str], str]) -> dict[str, Fragment]:
        """Return the table cells of `result`, by column name."""
        control = self.control_of(result)
        published_rows = [
            row for row in read_published_accuracies() if (row.method, row.dataset) == (result.method, result.dataset)
        ]
        return {
            "Method": escape(result.title) + " (stale)" * (self.recorded and is_stale(result)),
            "Dataset": escape(result.dataset_title) if len({other.dataset for other in self}) > 1 else "",
            "Backbone": escape(result.backbone or ""),
            "Mean-class (95% interval)": say(result.headline, " (", result.bounds, ")"),
            "Overall": result.create_measurement("overall accuracy", result.accuracy),
            "Points over control": result.format_gain(control) if control else "",
            "Dim.": f"{result.dimension:,}" if result.dimension else "",
            "Cold seconds": result.cost,
            "Published": ", ".join(
                f"{row.accuracy:.1%}" + f" ({row.backbone})" * bool(row.backbone)
                for row in published_rows
                if result.budget == "full"
            ),
        }

    def _build_table(self, escape: Callable[[str], str]) -> tuple[list[str], list[list[Fragment]], list[str]]:
        """Return the header, rows and footnotes, without empty columns."""
        rows = [self._format_row(result, escape) for result in self]
        header = [name for name in rows[0] if any(row[name] for row in rows)]
        notes = list(dict.fromkeys(escape(result.protocol) for result in self))
        notes += (escape(f"{title} failed. {cause}") for title, cause in self.failures.items())
        if self.recorded:
            environments = dict.fromkeys(f"{result.device}, in {result.precision}" for result in self)
            notes.append(f"Recorded on {'; '.join(environments)}.")
        return header, [[row[name] for name in header] for row in rows], notes

    def __repr__(self) -> str:
        if not self.results:
            return "No results."
        header, rows, notes = self._build_table(str)
        return "\n".join([format_columns([header, *rows]), "", *notes])

    def to_markdown(self) -> Checked:
        """Format the table for a notebook.

        Returns
        -------
        Checked
            The Markdown, with the measured values unless the results are recorded.
        """
        if not self.results:
            return say(repr(self))
        header, rows, notes = self._build_table(escape_markdown)
        rendered: Checked = say(format_table(header, rows), "\n", " ".join(notes))
        # Recorded values are not recomputed, so they must not count as verified.
        return say(str(rendered)) if self.recorded else rendered

    def _repr_mimebundle_(self, **options: Any) -> Any:
        return self.to_markdown()._repr_mimebundle_(**options)


def recorded_results(methods: Iterable[str] | None = None, dataset: str | None = None) -> Comparison:
    """Read the book's recorded full-protocol results.

    Parameters
    ----------
    methods : str or iterable of str, optional
        Method names. The controls of methods that use several networks are included. Default: all.
    dataset : str, optional
        A benchmark name. Default: all.

    Returns
    -------
    Comparison
        The recorded results.

    Examples
    --------
    >>> import scene_lib as sl
    >>> [(result.method, result.dataset) for result in sl.recorded_results("gist", "scene15")]
    [('gist', 'scene15')]
    """
    names = None if methods is None else [methods] if isinstance(methods, str) else list(methods)
    datasets = [dataset] if dataset else None
    results = read_records(methods=names and [method_card(name).name for name in names], datasets=datasets)
    if names:
        control_keys = {
            (JOINED_CONTROLS.get(method_card(result.method).control or ""), result.dataset, *result.weights)
            for result in results
        }
        control_names = [name for name in JOINED_CONTROLS.values() if name not in names]
        controls = read_records(RECORDS_DIRECTORY, control_names, datasets)
        results += [result for result in controls if (result.method, result.dataset, *result.weights) in control_keys]
        results.sort(key=lambda result: (result.dataset, [*names, *control_names].index(result.method)))
    return Comparison(results, recorded=True)
