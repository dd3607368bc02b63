"""Comparing a stored `Checked` output with a fresh one, measurement by measurement.

`Checked` is Markdown text with the measurements that it contains. A fingerprint is a hash of a dataset's images, labels
and protocol.
"""

from dataclasses import dataclass, field

from scene_lib.checked import Checked, Measured

# In binary floating point, 0.51 - 0.50 is more than 0.01.
ROUNDING_TOLERANCE = 1e-12


@dataclass
class MeasurementComparison:
    """The accumulated counts and differences. Measurements with no tolerance are in neither count."""

    compared: int = 0
    not_compared: int = 0
    differences: list[str] = field(default_factory=list)

    def skip_output(self, stored: Checked) -> None:
        """Count the measurements of `stored` as not compared."""
        self.not_compared += sum(value.tolerance is not None for value in stored.values)

    def compare_outputs(self, stored: Checked, fresh: Checked) -> None:
        """Compare the text, and the measurements whose data fingerprints match, and record any differences."""
        if _get_names(stored) == _get_names(fresh):
            matches: list[Measured | None] = list(fresh.values)
            has_different_data = _get_fingerprints(stored) != _get_fingerprints(fresh)
        else:
            # Another dataset has other classes, so rows are both added and removed; either alone is a difference.
            stored_fingerprints, fresh_fingerprints = set(_get_fingerprints(stored)), set(_get_fingerprints(fresh))
            has_different_data = bool(
                stored_fingerprints - fresh_fingerprints and fresh_fingerprints - stored_fingerprints
            )
            unmatched = list(fresh.values)
            matches = [_pop_match(value, unmatched) for value in stored.values]
        if not has_different_data and (stored.template, _get_names(stored)) != (fresh.template, _get_names(fresh)):
            self.differences.append(
                f"The text changed from {stored.template!r} with {_get_names(stored)} "
                f"to {fresh.template!r} with {_get_names(fresh)}."
            )
        for old, new in zip(stored.values, matches, strict=True):
            if new is None or new.fingerprint != old.fingerprint:
                self.not_compared += old.tolerance is not None
            else:
                self._add_measurement(old, new)

    def _add_measurement(self, old: Measured, new: Measured) -> None:
        if (old.tolerance, old.spec) != (new.tolerance, new.spec):
            self.differences.append(
                f"{old.name} is stored with tolerance {old.tolerance} and format {old.spec!r}, "
                f"but the code gives {new.tolerance} and {new.spec!r}."
            )
        elif old.tolerance is not None:
            self.compared += 1
            # Written with `not`, so that NaN fails. A kernel may send NaN as a string.
            if not abs(float(new.value) - float(old.value)) <= old.tolerance + ROUNDING_TOLERANCE:
                self.differences.append(
                    f"{old.name} moved from {old.value} to {new.value}, past its tolerance {old.tolerance}."
                )


def _get_names(checked: Checked) -> list[str]:
    return [value.name for value in checked.values]


def _get_fingerprints(checked: Checked) -> list[str]:
    return [value.fingerprint for value in checked.values]


def _pop_match(value: Measured, candidates: list[Measured]) -> Measured | None:
    """Remove and return the first candidate that measures the same thing on the same data."""
    for index, candidate in enumerate(candidates):
        if (candidate.name, candidate.fingerprint) == (value.name, value.fingerprint):
            return candidates.pop(index)
    return None
