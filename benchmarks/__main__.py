"""`python -m benchmarks [KEYWORD…]` runs all benchmarks and writes the table.

With keywords, it runs only the benchmarks whose title contains one, and prints their rows.
"""

import sys
import tempfile
from itertools import chain
from pathlib import Path

from benchmarks import boltzmann, depth, descriptors, encoders, features, jobs, sparse
from benchmarks.arithmetic import measure_peak_flops
from benchmarks.timing import (
    ON_GPU,
    REFERENCE_DIRECTORY,
    Benchmark,
    describe_conditions,
    run_benchmark,
    use_benchmark_settings,
)
from scene_lib.checked import format_table
from scene_lib.runtime import devices

TABLE_PATH = REFERENCE_DIRECTORY / ("speed-table-gpu.txt" if ON_GPU else "speed-table.txt")
HEADER = ["Step", "Ours, ms", "Peer", "Peer, ms", "Ratio", "Target", "Agreement", "Of peak"]
# `jobs` needs Scene15 and pre-trained weights, and a run on a GPU downloads nothing.
MODULES = [features, descriptors, encoders, sparse, boltzmann, depth, *[jobs] * (not ON_GPU)]


def main(*keywords: str) -> int:
    results = []
    with use_benchmark_settings(), tempfile.TemporaryDirectory() as directory:
        for benchmark in chain.from_iterable(module.create_benchmarks(Path(directory)) for module in MODULES):
            if not keywords or any(keyword in benchmark.title for keyword in keywords):
                results.append(run_benchmark(benchmark) if isinstance(benchmark, Benchmark) else benchmark)
                print(" | ".join(results[-1].format_row()), flush=True)
    if not keywords:
        peaks = (
            f"{measure_peak_flops(precision) / 1e9:,.0f} GFLOP/s in {precision}"
            for precision in sorted({"float32", devices.get_precision()})
        )
        rows = format_table(HEADER, [result.format_row() for result in results])
        TABLE_PATH.write_text(
            f"{rows}\n{describe_conditions()} The peak was {' and '.join(peaks)}.\n", encoding="utf-8"
        )
    return int(not all(result.agrees for result in results))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
