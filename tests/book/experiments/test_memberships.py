import numpy as np
import pytest

import scene_lib as sl
from scene_lib.book.experiments.memberships import Memberships, predict_held_out_memberships
from scene_lib.book.experiments.naturalness import estimate_naturalness, label_natural_or_man_made


@pytest.fixture
def memberships(noise):
    probabilities = [[0.4, 0.5, 0.1], [0.9, 0.06, 0.04], [0.1, 0.2, 0.7], [0.6, 0.3, 0.1], [0.0, 0.45, 0.55]]
    return Memberships(noise(list("aaabc")), np.array(list("abc")), np.array(probabilities))


def join_scene_names(memberships):
    return "".join(scene.name for scene in memberships.scenes)


def test_errors_are_sorted_by_descending_confidence(memberships):
    assert join_scene_names(memberships.select_errors()) == "230"
    assert memberships.select_errors().predicted.tolist() == list("cab")
    assert join_scene_names(memberships.select_errors("a", "b")) == "30"
    assert not memberships.select_errors("b", "c")


def test_class_members_and_ambiguous_images_are_sorted(memberships):
    assert join_scene_names(memberships.select_class("a")) == "102"
    assert join_scene_names(memberships.sort_by_ambiguity()) == "40321"


def test_top_k_accuracy_weights_classes_equally(memberships):
    assert [memberships.compute_top_k_accuracy(k) for k in (1, 2, 3)] == pytest.approx(
        [(1 / 3 + 1) / 3, (2 / 3 + 2) / 3, 1]
    )


def test_held_out_memberships_match_evaluate(rooms):
    model = sl.create_method("colour-histogram", size=32)
    memberships, result = predict_held_out_memberships(model, rooms), sl.evaluate(model, rooms, splits=1)
    test = sl.split_scenes(rooms).test
    assert memberships.scenes.items == rooms[test].items
    assert memberships.predicted.tolist() == [result.classes[index] for index in result.predictions[0, test]]
    assert not hasattr(model[-1], "classes_")


def test_naturalness_is_positive_only_for_forests(rooms):
    log_odds = estimate_naturalness(sl.create_method("colour-histogram", size=32), rooms)
    assert {label: np.median(values) > 0 for label, values in log_odds.items()} == {
        "bedroom": False,
        "forest": True,
        "street": False,
    }
    assert sum(map(len, log_odds.values())) == len(rooms) // 2


def test_natural_relabelling_requires_a_natural_class(noise):
    with pytest.raises(sl.InputError, match="none of the natural classes"):
        label_natural_or_man_made(noise(["kitchen", "street"]))
