"""Times two implementations of one task: same input and threads, empty cache, interleaved runs, median of five."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from benchmarks.arithmetic import count_flops, measure_peak_flops
from scene_lib.evaluation.runs import describe_hardware
from scene_lib.runtime import devices, settings

REPEAT_COUNT = 5
REFERENCE_DIRECTORY = Path(__file__).parents[1] / "book" / "reference"
CLI_EXECUTABLE = Path(sys.executable).with_name("scene-lib")
ON_GPU = devices.get_device().type != "cpu"


def select_target_speedup(target: float) -> float:
    """Return the target speed-up over a CPU-only peer: `target` on a CPU, and 20 on a GPU."""
    return 20 if ON_GPU else target


@dataclass(frozen=True)
class Benchmark:
    """Our implementation of a task and a peer library's.

    Attributes
    ----------
    title : str
        The task's title in the table.
    peer_name : str
        The peer library's name.
    run_ours : Callable[[], object]
        Runs our implementation and returns its output.
    peer_variants : list[Callable[[], object]]
        Runs of the peer in different configurations. The fastest is reported.
    check_agreement : Callable[[object, object], tuple[str, bool]]
        Given our output and the peer's, returns a description of their difference and whether it is within tolerance.
    target_speedup : float | None
        The required ratio of the peer's time to ours, if any.
    item_count : int, default=1
        The number of items per run. Times are reported per item.
    precision : str, default="float32"
        The precision whose peak FLOP/s is the reference.
    is_long_running : bool, default=False
        Whether to time a single run instead of `REPEAT_COUNT` runs after a warm-up.
    """

    title: str
    peer_name: str
    run_ours: Callable[[], Any]
    peer_variants: list[Callable[[], Any]]
    check_agreement: Callable[[Any, Any], tuple[str, bool]]
    target_speedup: float | None
    item_count: int = 1
    precision: str = "float32"
    is_long_running: bool = False


@dataclass(frozen=True)
class BenchmarkResult:
    """The timings of a benchmark. `peak_fraction` is our FLOP/s in matrix products divided by the machine's peak."""

    benchmark: Benchmark
    our_seconds: float
    peer_seconds: float
    peak_fraction: float | None
    agreement_text: str
    agrees: bool

    def format_row(self) -> list[str]:
        benchmark, ratio = self.benchmark, self.peer_seconds / self.our_seconds
        target = (
            "none"
            if benchmark.target_speedup is None
            else f"{benchmark.target_speedup:g}x, {'met' if ratio >= benchmark.target_speedup else 'missed'}"
        )
        times = [
            f"{1000 * seconds / benchmark.item_count:,.{0 if benchmark.is_long_running else 1}f}"
            for seconds in (self.our_seconds, self.peer_seconds)
        ]
        agreement_text = self.agreement_text if self.agrees else f"**{self.agreement_text}: too far**"
        peak_fraction = "" if self.peak_fraction is None else f"{self.peak_fraction:.0%}"
        return [
            benchmark.title,
            times[0],
            benchmark.peer_name,
            times[1],
            f"{ratio:.2f}x",
            target,
            agreement_text,
            peak_fraction,
        ]


def run_benchmark(benchmark: Benchmark) -> BenchmarkResult:
    """Time a benchmark and compare its outputs.

    A warm-up run loads the networks, provides the outputs and selects the fastest peer variant. A long-running
    benchmark reports the times of that run.
    """
    our_seconds, our_output = time_with_empty_cache(benchmark.run_ours)
    trials = [time_with_empty_cache(run_peer) for run_peer in benchmark.peer_variants]
    fastest_index = min(range(len(trials)), key=lambda index: trials[index][0])
    peer_seconds, peer_output = trials[fastest_index]
    peak_fraction = None
    if not benchmark.is_long_running:
        functions = benchmark.run_ours, benchmark.peer_variants[fastest_index]
        timings = [[time_with_empty_cache(function)[0] for function in functions] for _ in range(REPEAT_COUNT)]
        our_seconds, peer_seconds = map(statistics.median, zip(*timings, strict=True))
        _, flop_count = time_with_empty_cache(lambda: count_flops(benchmark.run_ours))
        peak_fraction = flop_count / our_seconds / measure_peak_flops(benchmark.precision)
    agreement_text, agrees = benchmark.check_agreement(our_output, peer_output)
    return BenchmarkResult(benchmark, our_seconds, peer_seconds, peak_fraction, agreement_text, agrees)


def use_benchmark_settings() -> AbstractContextManager[None]:
    """Disable progress bars, and pin the data directory, which by default moves with the cache directory."""
    return settings.override_settings({"SCENE_LIB_PROGRESS": "0", "SCENE_LIB_DATA": str(settings.get_data_directory())})


def build_subprocess_environment() -> dict[str, str]:
    """Return this process's environment variables, updated with the settings in effect."""
    return os.environ | settings.export_settings()


def run_command(*command: object) -> str:
    """Run `command` with the settings in effect, and return its stdout."""
    arguments, environment = list(map(str, command)), build_subprocess_environment()
    return subprocess.run(arguments, env=environment, capture_output=True, text=True, check=True).stdout


def describe_conditions() -> str:
    """Describe the hardware, torch version and precision of the measurements."""
    bfloat16 = "with" if devices.has_bfloat16(devices.get_device()) else "without"
    host = f" The host has {torch.get_num_threads()} CPU threads." * ON_GPU
    return (
        f"Measured on {describe_hardware()}, {bfloat16} bfloat16 in hardware, with torch {torch.__version__}. "
        f"Our networks ran in {devices.get_precision()}.{host}"
    )


def time_with_empty_cache(function: Callable[[], Any]) -> tuple[float, Any]:
    """Call `function` with an empty cache, and return the elapsed seconds and its output."""
    with tempfile.TemporaryDirectory() as directory, settings.config_context(cache_directory=directory):
        start = time.perf_counter()
        output = function()
        if ON_GPU:
            torch.accelerator.synchronize()
        return time.perf_counter() - start, output
