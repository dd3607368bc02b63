"""Running chapters with papermill."""

import hashlib
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from contextvars import copy_context
from pathlib import Path

import papermill
import psutil
import torch
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError
from nbformat import NotebookNode
from nbformat.v4 import new_notebook
from sphinx.util.console import strip_escape_sequences

from scene_lib.book.tooling.contents import Book
from scene_lib.book.tooling.outputs import is_stderr
from scene_lib.book.tooling.source import CELL_OPTIONS, METADATA, get_declared_parameters, read_source
from scene_lib.runtime import settings
from scene_lib.runtime.errors import InputError
from scene_lib.runtime.progress import show_progress

# With another backend in the user's environment, `plt.show()` would leave no figure in the notebook.
KERNEL_ENVIRONMENT = {"SCENE_LIB_PROGRESS": "0", "MPLBACKEND": "module://matplotlib_inline.backend_inline"}
# The memory budget of one chapter.
KERNEL_BYTES = 4 * 10**9


class CurrentInterpreterKernelManager(AsyncKernelManager):
    """Starts kernels with `sys.executable`, ignoring the user's `python3` kernel specification."""

    threads: int

    @property
    def kernel_spec(self) -> KernelSpec:
        command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}", "--log-level=CRITICAL"]
        environment = settings.export_settings() | KERNEL_ENVIRONMENT | {"OMP_NUM_THREADS": str(self.threads)}
        return KernelSpec(argv=command, env=environment, language="python")


def run_chapters(
    book: Book, scripts: Sequence[Path], parameters: Mapping[str, object], source_directory: Path
) -> Iterator[tuple[Path, NotebookNode]]:
    """Run chapters concurrently, each in its own kernel.

    Parameters
    ----------
    book : Book
        The book that contains the chapters.
    scripts : sequence of Path
        The chapters' source files.
    parameters : mapping of str to object
        Values by name. Each chapter receives those that it declares; one that none declares raises `InputError`.
    source_directory : Path
        A directory with the layout of the book's root. Each kernel runs in its chapter's directory below it.

    Yields
    ------
    tuple of (Path, NotebookNode)
        A script and its executed notebook.
    """
    sources = {script: read_source(script) for script in scripts}
    declared_by_script = {script: get_declared_parameters(source) for script, source in sources.items()}
    known_names = set().union(*declared_by_script.values())
    if unknown := sorted(set(parameters) - known_names):
        raise InputError(
            f"No selected chapter has the parameter {unknown[0]!r}. "
            f"They declare: {', '.join(sorted(known_names)) or 'none'}."
        )
    cell_count = sum(cell.cell_type == "code" for source in sources.values() for cell in source.cells)
    kernel_count, thread_count = allocate_kernels(len(sources))
    stop_event = threading.Event()
    with (
        show_progress(label="Running chapters", total=cell_count, unit="cell") as bar,
        ThreadPoolExecutor(kernel_count) as pool,
    ):

        def report_progress(cell: NotebookNode, **_: object) -> None:
            if stop_event.is_set():
                raise CancelledError
            bar.update("injected-parameters" not in cell.metadata.tags)

        def run_script(script: Path) -> tuple[Path, NotebookNode]:
            chapter_parameters = {
                name: value for name, value in parameters.items() if name in declared_by_script[script]
            }
            return script, _normalise_notebook(
                _execute_chapter(
                    sources[script],
                    script.relative_to(book.root),
                    chapter_parameters,
                    source_directory,
                    report_progress,
                    thread_count,
                )
            )

        try:
            # Pool threads do not inherit the caller's `config_context`, which the kernels need.
            futures = [pool.submit(copy_context().run, run_script, script) for script in sources]
            yield from (future.result() for future in as_completed(futures))
        finally:
            stop_event.set()
            pool.shutdown(cancel_futures=True)


def allocate_kernels(chapters: int) -> tuple[int, int]:
    """Divide the cores among concurrent kernels. One chapter cannot saturate several cores.

    Parameters
    ----------
    chapters : int
        The number of chapters to run.

    Returns
    -------
    kernel_count : int
        At least 1, and limited by `chapters`, the cores and the available memory.
    thread_count : int
        The threads per kernel.
    """
    core_count = torch.get_num_threads()
    kernel_count = max(1, min(chapters, core_count, psutil.virtual_memory().available // KERNEL_BYTES))
    return kernel_count, core_count // kernel_count


def _execute_chapter(
    source: NotebookNode,
    chapter: Path,
    parameters: dict[str, object],
    source_directory: Path,
    report_progress: Callable,
    threads: int,
) -> NotebookNode:
    try:
        return papermill.execute_notebook(
            source,
            None,
            parameters,
            # papermill's `cwd` would change the working directory of the whole process.
            resources={"metadata": {"path": str(source_directory / chapter.parent)}},
            progress_bar=False,
            kernel_manager_class=type("Manager", (CurrentInterpreterKernelManager,), {"threads": threads}),
            on_cell_executed=report_progress,
        )
    except papermill.PapermillExecutionError as error:
        cause = f"{error.ename}: {error.evalue}"
        trace = strip_escape_sequences("\n".join(error.traceback))
        raise InputError(f"{chapter} failed with {cause}\nin the cell:\n\n{error.source}\n\n{trace}") from None
    except DeadKernelError:
        raise InputError(f"{chapter} failed: its kernel died, perhaps for lack of memory.") from None


def _normalise_notebook(notebook: NotebookNode) -> NotebookNode:
    """Remove nondeterministic content: timestamps, versions, random ids, warnings, flush timing."""
    source_counts: Counter[str] = Counter()
    for cell in notebook.cells:
        source_counts[cell.source] += 1
        cell.id = hashlib.sha256(f"{source_counts[cell.source]} {cell.source}".encode()).hexdigest()[:12]
        cell.metadata = {key: cell.metadata[key] for key in CELL_OPTIONS if cell.metadata.get(key)}
        if cell.cell_type == "code":
            cell.outputs = _merge_streams([output for output in cell.outputs if not is_stderr(output)])
    return new_notebook(cells=notebook.cells, metadata=METADATA)


def _merge_streams(outputs: list[NotebookNode]) -> list[NotebookNode]:
    merged: list[NotebookNode] = []
    for output in outputs:
        if merged and output.output_type == merged[-1].output_type == "stream":
            merged[-1].text += output.text
        else:
            merged.append(output)
    return merged
