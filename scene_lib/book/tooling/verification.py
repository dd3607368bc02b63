"""The pytest plugin that makes `pytest --nbval book` compare numbers within their tolerances.

`Checked` is Markdown text with the measurements that it contains. Each measurement has its own tolerance.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pytest
import torch
from nbformat.v4 import new_output
from nbval.plugin import IPyNbCell

from scene_lib.book.tooling.comparison import MeasurementComparison
from scene_lib.book.tooling.execution import KERNEL_ENVIRONMENT
from scene_lib.book.tooling.outputs import (
    Output,
    as_checked,
    filter_checked_outputs,
    is_figure,
    is_stderr,
    shows_benchmark_photos,
)
from scene_lib.book.tooling.stored import find_defects

compare_exactly = IPyNbCell.compare_outputs


def pytest_configure(config: pytest.Config) -> None:
    if config.option.nbval or config.option.nbval_lax:
        config.option.nbval_current_env = True
        patch = pytest.MonkeyPatch()
        config.add_cleanup(patch.undo)
        for name, value in KERNEL_ENVIRONMENT.items():
            patch.setenv(name, value)
        if worker := getattr(config, "workerinput", None):
            patch.setenv("OMP_NUM_THREADS", str(max(1, torch.get_num_threads() // worker["workercount"])))
        verification = Verification()
        patch.setattr(IPyNbCell, "compare_outputs", lambda *arguments: verification.compare(*arguments))
        config.pluginmanager.register(verification)


class Verification:
    """One run's comparisons, and the hooks that report them."""

    def __init__(self) -> None:
        self.total = MeasurementComparison()

    def compare(self, cell: IPyNbCell, fresh: Sequence[Output], stored: Sequence[Output]) -> bool:
        """Replace nbval's `compare_outputs`: return whether a cell's `fresh` outputs match its `stored` ones."""
        if shows_benchmark_photos(cell.cell):
            return True
        stored_checked, fresh_checked = filter_checked_outputs(stored), filter_checked_outputs(fresh)
        if any(checked.unavailable for checked in fresh_checked):
            for checked in stored_checked:
                self.total.skip_output(checked)
            return True
        if not compare_exactly(cell, _mask_outputs(fresh), _mask_outputs(stored)):
            return False
        previous_count = len(self.total.differences)
        for old, new in zip(stored_checked, fresh_checked, strict=True):
            self.total.compare_outputs(old, new)
        cell.comparison_traceback = self.total.differences[previous_count:]
        return not cell.comparison_traceback

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
        # nbval sees only notebooks, so it would skip a chapter that has none.
        is_unpaired = file_path.suffix == ".py" and not file_path.with_suffix(".ipynb").exists()
        if file_path.suffix == ".ipynb" or (is_unpaired and b"\n# %%" in b"\n" + file_path.read_bytes()):
            return StoredFile.from_parent(parent, path=file_path)
        return None

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        # Comparison is always strict: neither `--nbval-lax` nor nbval's markers exempt a cell.
        if isinstance(item, IPyNbCell):
            item.options.update(check=True, skip=False, check_exception=False)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        """Under pytest-xdist the workers compare, and return their counts."""
        compared, not_compared = getattr(node, "workeroutput", {}).get("counts", (0, 0))
        self.total.compared += compared
        self.total.not_compared += not_compared

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if (output := getattr(session.config, "workeroutput", None)) is not None:
            output["counts"] = self.total.compared, self.total.not_compared
        elif not self.total.compared and not session.exitstatus and not session.config.option.collectonly:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.write_line(f"{self.total.compared} compared, {self.total.not_compared} not compared")
        if not self.total.compared:
            terminalreporter.write_line("Nothing was compared, so verification fails.", red=True)


def _mask_outputs(outputs: Sequence[Output]) -> list[Output]:
    """Replace figures and `Checked` outputs by placeholders, for nbval's exact comparison."""
    masked: list[Output] = []
    for output in outputs:
        if is_figure(output) or as_checked(output):
            kind = "a figure" if is_figure(output) else "a checked output"
            masked.append(new_output("display_data", {"text/plain": kind}))
        elif not is_stderr(output):
            masked.append(output)
    return masked


class StoredFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        yield StoredNotebook.from_parent(self, name="stored")


class StoredNotebook(pytest.Item):
    """Fails for the defects that nbval does not detect, such as a stale or unexecuted notebook."""

    def runtest(self) -> None:
        if defects := find_defects(self.path.with_suffix(".py")):
            pytest.fail(f"{self.path.stem}: {'; '.join(defects)}. Run `make refresh`.", pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.nodeid
