"""`python -m benchmarks.memory`: the peak memory of one split of Scene15 with vectors of 500,000 dimensions."""

import resource
import sys

import scene_lib as sl

LIMIT_GB = 6


def main() -> int:
    model = sl.create_method("mfa-fs", dimensions=500, components=100, factors=9)
    result = sl.evaluate(model, "scene15", splits=1)
    # `ru_maxrss` is in kilobytes on Linux and in bytes on macOS.
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    print(sl.Comparison([result]), f"Peak memory: {peak_gb:.1f} GB, against a limit of {LIMIT_GB}.", sep="\n")
    return int(peak_gb > LIMIT_GB)


if __name__ == "__main__":
    sys.exit(main())
