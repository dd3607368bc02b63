"""Every method that trains a network accepts every regulariser."""

import numpy as np
import pytest
import torch

import scene_lib as sl
from scene_lib.networks.head import Targets
from scene_lib.networks.network import Network
from scene_lib.networks.regularisers import DEFAULT_TERM_WEIGHTS
from scene_lib.parts import walk_estimators


def list_networks(model):
    return [part for part in walk_estimators(model) if isinstance(part, Network)]


@pytest.mark.parametrize("name", [name for name in sl.list_methods() if list_networks(sl.create_method(name))])
@pytest.mark.slow
def test_each_regulariser_adds_a_gradient(name, tiny, rooms, tmp_path):
    model = tiny(name, brief=True, regularisers=list(DEFAULT_TERM_WEIGHTS)).fit(rooms)
    sl.save_model(model, tmp_path / "model")
    np.testing.assert_array_equal(sl.load_model(tmp_path / "model").predict_proba(rooms), model.predict_proba(rooms))

    network = list_networks(model)[0]
    net, head = network.build_trained_layers().requires_grad_(), network.head
    inputs = [tensor.requires_grad_(head.tuned) for tensor in network.compute_head_inputs(rooms)]
    labels = torch.tensor(np.unique(rooms.labels, return_inverse=True)[1])
    targets = Targets(labels, torch.ones(len(rooms)), network.teacher.transform(rooms))
    trainable = [*net.head.parameters(), *inputs * head.tuned]

    def compute_gradient(terms):
        head.terms = terms
        gradients = torch.autograd.grad(head.loss(net, inputs, targets), trainable, materialize_grads=True)
        return torch.cat([gradient.flatten() for gradient in gradients])

    baseline = compute_gradient({})
    assert [term for term in DEFAULT_TERM_WEIGHTS if torch.equal(compute_gradient({term: 1.0}), baseline)] == []


def test_regularised_method_is_recorded_under_its_own_name(rooms):
    model = sl.create_method("gap-cnn", backbone="random:test_resnet", size=64, epochs=1, regularisers="triplet")
    result = sl.evaluate(model, rooms, splits=1)
    assert (result.method, result.overrides["regularisers"]) == ("gap-cnn", {"triplet": 0.3})
