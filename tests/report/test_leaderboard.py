import csv
import re
from urllib.parse import unquote

import pytest

import scene_lib as sl
from scene_lib.book.figures.leaderboards import compute_ranks, find_pareto_frontier
from scene_lib.evaluation.claims import judge
from scene_lib.report import leaderboard
from scene_lib.report.claims import SOURCES, format_claims_table, recorded_claims


@pytest.fixture(scope="module")
def rows():
    return leaderboard.entries("scene15")


def test_download_link_csv_matches_records(rows):
    (encoded_csv,) = re.findall(
        r'href="data:text/csv;charset=utf-8,(.*?)"', str(leaderboard.format_download_link(rows))
    )
    csv_rows = {row["method"]: row for row in csv.DictReader(unquote(encoded_csv).splitlines())}
    assert list(csv_rows) == [entry.result.method for entry in rows]
    result, control = map(sl.recorded_results(["dag-cnn", "imagenet-cnn"], "scene15").__getitem__, (0, 1))
    few_shot = sl.recorded_study("ten-a-class")["dag-cnn"]
    actual = [
        float(csv_rows["dag-cnn"][name]) for name in ("mean_class_accuracy", "lead_low", "ten_a_class", "published")
    ]
    assert actual == pytest.approx(
        [result.mean_class.value, result.versus(control).low, few_shot.mean_class.value, 0.929], abs=1e-4
    )
    assert csv_rows["gist"]["lead"] == ""


def test_pareto_frontier_equals_undominated_entries(rows):
    def is_dominated(result):
        others = (entry.result for entry in rows if entry.result.seconds <= result.seconds)
        return any(other.mean_class_accuracy > result.mean_class_accuracy for other in others)

    assert set(find_pareto_frontier(rows, lambda entry: entry.result.seconds)) == {
        entry for entry in rows if not is_dominated(entry.result)
    }


def test_ranks_assign_one_to_highest_published_and_measured_accuracy(rows):
    rank_pairs = compute_ranks(rows)
    assert rank_pairs[max(rank_pairs, key=lambda entry: entry.published.accuracy)][0] == 1
    assert rank_pairs[max(rank_pairs, key=lambda entry: entry.result.mean_class_accuracy)][1] == 1


def test_claims_table_covers_every_source_with_one_row_per_claim():
    claims = recorded_claims()
    assert all(any(claim.source.startswith(name) for claim in claims) for name in SOURCES)
    assert sum(bool(claim.effects) for claim in claims) >= 15
    assert len(str(format_claims_table(judge(claims))).splitlines()) == 2 + len(claims)
