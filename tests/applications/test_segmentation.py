import itertools

import numpy as np
import pytest
import torch
from sklearn.metrics import jaccard_score

from scene_lib.applications.boxes import Objects
from scene_lib.applications.masks import DenseCRF, fill_boxes, mean_iou, resize_maps, run_mean_field
from scene_lib.applications.segmentation import FCN, FromBoxes, UsualMask

FCN_OPTIONS = {"backbone": "random:test_resnet", "size": 128}
MASK_SIZE = (64, 64)


@pytest.fixture
def evaluate_iou(discs):
    train, test = discs

    def fit_and_score(model, truth=train.masks):
        return mean_iou(model.fit(train.scenes, truth).predict(test.scenes, MASK_SIZE), test.masks).value

    return fit_and_score


def test_mean_iou_matches_sklearn():
    predicted, truth = 2 * torch.randint(4, (3, 5, 6)).byte(), 2 * torch.randint(3, (3, 5, 6)).byte()
    for rows in [0, 1, 2], [0, 0, 2]:
        expected = jaccard_score(truth[rows].flatten(), predicted[rows].flatten(), average="macro")
        assert mean_iou(predicted, truth).counted(np.bincount(rows)) == pytest.approx(expected)


def test_skip_connections_and_crf_increase_iou(evaluate_iou):
    coarse_iou = evaluate_iou(FCN(["map"], **FCN_OPTIONS))
    assert evaluate_iou(FCN(**FCN_OPTIONS)) > coarse_iou + 0.05
    assert evaluate_iou(FCN(["map"], crf=DenseCRF(32, reach=0.2), **FCN_OPTIONS)) > coarse_iou + 0.05
    assert coarse_iou > evaluate_iou(UsualMask()) + 0.1


def test_hypercolumns_are_a_perceptron_on_the_stacked_maps(discs):
    train, test = discs
    model = FCN(hidden=8, **FCN_OPTIONS).fit(train.scenes, train.masks)
    state = model.state_
    hypercolumns = torch.cat([resize_maps(maps, model.grid) for maps in model._extract_maps(test.scenes)], 3)
    hidden_weights = torch.cat([state[f"each.{layer}.weight"] for layer in range(3)], 1)
    hidden = (hypercolumns @ hidden_weights.T + sum(state[f"each.{layer}.bias"] for layer in range(3))).relu()
    expected = hidden @ state["top.1.weight"].T + state["top.1.bias"]
    torch.testing.assert_close(model.predict_logits(test.scenes), expected, atol=1e-4, rtol=1e-4)


def test_mean_field_approaches_the_exact_marginals_of_a_weak_field():
    logits, kernel = torch.randn(6, 2), 0.1 * torch.rand(6, 6).triu(1)
    states = torch.tensor(list(itertools.product(range(2), repeat=6)))
    energies = logits[torch.arange(6), states].sum(1) + ((states[:, None] == states[..., None]) * kernel).sum((1, 2))
    exact = energies.softmax(0) @ states.float()
    error = (run_mean_field(logits, kernel + kernel.T, 20).softmax(1)[:, 1] - exact).abs().max()
    assert error < 0.1 * (logits.softmax(1)[:, 1] - exact).abs().max()


def test_crf_kernel_is_gaussian_in_position_and_colour():
    pixels = 100 + 30 * torch.rand(4, 4, 3)
    positions = torch.cartesian_prod(*[torch.arange(4) / 3] * 2)
    distances = torch.cdist(positions, positions) ** 2 / 0.5**2 + torch.cdist(*[pixels.flatten(0, 1)] * 2) ** 2 / 20**2
    gaussian = (-distances / 2).exp().fill_diagonal_(0)
    kernel = DenseCRF(4, 0.5, 20, 3).kernel(pixels)
    torch.testing.assert_close(kernel, 3 * gaussian / gaussian.sum(1, keepdim=True), atol=1e-3, rtol=0)


def test_fill_boxes_draws_smaller_box_last():
    objects = Objects(torch.tensor([[0.25, 0, 0.5, 1], [0, 0, 0.75, 1]]), torch.tensor([2, 1]), torch.ones(2))
    assert fill_boxes(objects, (1, 4)).tolist() == [[1, 2, 1, 0]]


def test_from_boxes_relabelling_improves_on_filled_boxes(evaluate_iou, discs):
    filled, relabelled = (
        FromBoxes(FCN(**FCN_OPTIONS), iteration_count, 0, DenseCRF(32, reach=0.2)) for iteration_count in (0, 1)
    )
    scores = [evaluate_iou(model, discs[0].objects) for model in (filled, relabelled)]
    assert scores[1] > scores[0] > 0.6
    assert not relabelled.masks_[filled.masks_ == 0].any()
    foreground_count = relabelled.masks_.count_nonzero()
    assert (
        relabelled.set_params(bias=2).fit(discs[0].scenes, discs[0].objects).masks_.count_nonzero() > foreground_count
    )
