"""`python -m benchmarks.book` runs and builds the book from an empty cache, timing each chapter."""

import sys
import time
from pathlib import Path
from typing import Any
from unittest import mock

from nbformat import NotebookNode
from nbformat.v4 import new_code_cell

from benchmarks.timing import REFERENCE_DIRECTORY, describe_conditions, time_with_empty_cache, use_benchmark_settings
from scene_lib.book.tooling import build_book, execution
from scene_lib.checked import format_table

# A child process inherits its parent's `ru_maxrss`, but not its `VmHWM`.
PRINT_PEAK_MEMORY = "print(open('/proc/self/status').read().partition('VmHWM:')[2].split()[0])"


def main() -> None:
    rows, execute = {}, execution._execute_chapter

    def execute_and_measure(source: NotebookNode, chapter: Path, *arguments: Any) -> NotebookNode:
        source.cells.append(new_code_cell(PRINT_PEAK_MEMORY))
        start = time.perf_counter()
        notebook = execute(source, chapter, *arguments)
        rows[chapter.stem] = time.perf_counter() - start, int(notebook.cells.pop().outputs[0].text) * 1024 / 1e9
        slowest = sorted((cell.metadata.papermill.duration or 0, cell.source[:40]) for cell in notebook.cells)[-3:]
        print(chapter.stem, *(f"{value:.1f}" for value in rows[chapter.stem]), slowest, flush=True)
        return notebook

    with use_benchmark_settings(), mock.patch.object(execution, "_execute_chapter", execute_and_measure):
        total_seconds, _ = time_with_empty_cache(lambda: build_book(REFERENCE_DIRECTORY.parents[1]))
    cells = [[f"`{name}`", f"{seconds:.0f}", f"{peak_gb:.1f}"] for name, (seconds, peak_gb) in sorted(rows.items())]
    kernel_count = execution.allocate_kernels(len(rows))[0]
    summary = (
        f"The whole book ran and built in {total_seconds / 60:.1f} minutes, {kernel_count} chapters at a time. "
        f"{describe_conditions()}"
    )
    text = f"{format_table(['Chapter', 'Seconds', 'Peak GB'], cells)}\n{summary}\n"
    (REFERENCE_DIRECTORY / "speed-chapters.txt").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    sys.exit(main() if sys.platform == "linux" else "This reads each kernel's memory from Linux's /proc.")
