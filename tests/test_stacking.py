import numpy as np
import torch
from scipy.special import log_softmax
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import FunctionTransformer

import scene_lib as sl
from scene_lib.classifiers import LogisticRegression
from scene_lib.stacking import Stack, fit_fusion_exponents


def test_fusion_exponents_compensate_for_duplicates_overconfidence_and_noise():
    rng, labels = np.random.default_rng(0), np.arange(6000) % 3
    # With a unit shift under unit noise, these scores are the true log-odds.
    first, second = np.eye(3)[labels] + rng.normal(size=(2, len(labels), 3))
    log_probabilities = log_softmax([first, first, 4 * second, rng.normal(size=first.shape), -first], axis=2)
    exponents = fit_fusion_exponents(log_probabilities, labels)
    np.testing.assert_allclose([exponents[0] + exponents[1] - exponents[4], *exponents[2:4]], [1, 0.25, 0], atol=0.06)
    assert exponents.min() >= 0


def test_scene_fusion_weights_informative_branches(rooms, siglip):
    """A random text encoder is uninformative, whereas a random image encoder still separates the classes."""
    model = sl.create_method("scene-fusion", backbone=siglip.install(), second_backbone="random:test_vit", size=64)
    *probe_exponents, zero_shot_exponent = model.fit(rooms)[0].factors_
    assert len(set(probe_exponents)) > 1
    assert sum(probe_exponents) > 3 * zero_shot_exponent
    assert len(sl.create_method("scene-fusion", prompts=())[0].branches) == 3


def test_stack_downweights_overfitted_branch():
    rng, labels = np.random.default_rng(0), np.arange(120) % 3
    vectors = np.c_[2 * np.eye(3)[labels] + rng.normal(size=(120, 3)), np.eye(120)]
    # Each row is duplicated, so a split that ignored the groups would favour the branch that memorises.
    vectors, labels, groups = torch.tensor(np.tile(vectors, (2, 1))).float(), np.tile(labels, 2), np.arange(240) % 120
    branches = {
        "generalising": sl.make_pipeline(FunctionTransformer(lambda rows: rows[:, :3]), LogisticRegression(1.0)),
        "memorising": sl.make_pipeline(FunctionTransformer(lambda rows: rows[:, 3:]), KNeighborsClassifier(1)),
    }
    grouped, ungrouped = (Stack(branches).fit(vectors, labels, fit_groups).factors_ for fit_groups in (groups, None))
    assert grouped[0] > 0.7
    assert grouped[1] < ungrouped[1] / 3
