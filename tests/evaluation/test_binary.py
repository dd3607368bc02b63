"""The indoor-outdoor metrics."""

import json

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

import scene_lib as sl
from scene_lib.book.experiments.depth_slides import load_published_rows
from scene_lib.cli import app
from scene_lib.evaluation.binary import (
    compute_neighbour_precision,
    compute_tsne_embedding,
    estimate_roc_auc,
    evaluate_binary,
)


def test_roc_auc_matches_scikit_learn_and_its_interval_has_nominal_coverage():
    rng, positive, coverage_count = np.random.default_rng(0), np.arange(120) < 40, 0
    for _ in range(200):
        scores = (rng.normal(size=120) + positive).round(1)
        area = estimate_roc_auc(scores[None], positive, np.arange(120))
        assert area.value == pytest.approx(roc_auc_score(positive, scores))
        # The true AUC: P(N(1, 1) > N(0, 1)).
        coverage_count += area.low <= 0.760 <= area.high
    assert 180 <= coverage_count <= 198


def test_sensitivity_and_specificity_are_the_indoor_and_outdoor_recalls():
    result, measures = evaluate_binary("grid-rgb", sl.load_dataset("rooms-in-out", "quick", 4), 1)
    assert (measures["sensitivity"].value, measures["specificity"].value) == pytest.approx(result.confusion.diagonal())
    assert all(estimate.low <= estimate.value <= estimate.high for estimate in measures.values())


def test_published_auc_is_the_mean_of_specificity_and_sensitivity():
    differences = [
        row.published["auc"] - (row.published["specificity"] + row.published["sensitivity"]) / 2
        for row in load_published_rows()
    ]
    assert np.abs(differences).max() < 0.01


def test_neighbour_precision_is_one_for_clusters_and_excludes_the_same_group():
    rng, labels, distinct_groups = np.random.default_rng(0), np.arange(60) < 20, np.arange(60)
    assert (
        compute_neighbour_precision(
            compute_tsne_embedding(rng.normal(size=(60, 4)) + 30 * labels[:, None] - 15), labels, distinct_groups
        )
        == 1
    )
    copies = np.repeat(np.arange(60), 11)
    assert compute_neighbour_precision(rng.normal(size=(60, 3))[copies], labels[copies], copies) < 0.7


@pytest.mark.slow
def test_indoor_outdoor_command_prints_published_and_measured_rows(tmp_path, rooms):
    lines = ["image,depth,label"]
    for index, scene in enumerate(rooms):
        scene.image().save(tmp_path / f"{index}.png")
        np.save(tmp_path / f"{index}.npy", scene.depth())
        lines.append(f"{index}.png,{index}.npy,{'indoor' if scene.label == 'bedroom' else 'outdoor'}")
    (tmp_path / "labels.csv").write_text("\n".join(lines))
    command = ["indoor-outdoor", str(tmp_path), "--methods", "grid-rgbd", "--splits", "1"]
    rows = json.loads(CliRunner().invoke(app, [*command, "--json"]).stdout)
    assert [row["published"]["accuracy"] for row in rows] == [0.88, 0.876, 0.838]
    assert rows[0]["auc"][0] > 0.9
    assert [row["precision"] is None for row in rows] == [True, False, True]
    with pytest.raises(sl.InputError, match="must have the classes indoor and outdoor"):
        evaluate_binary("grid-rgb", rooms)
