"""The mechanism of each unsupervised recipe changes its filters. `tests/unsupervised` tests the mechanisms' effects."""

import pytest
import torch

from scene_lib.methods.patch_learning import get_learning_steps

# The step name of each recipe's learner, and the parameters that disable its mechanism.
ABLATIONS = {
    "rbm": ("rbm", {"epochs": 0}),
    "dbn": ("dbn", {"joint": False}),
    "cdbn": ("convolutionaldbn", {"sparsity": 0}),
    "dem": ("dem", {"joint": False}),
    "deep-ae": ("deepautoencoder", {"pretrained": False}),
    "sparse-ae": ("sparseautoencoder", {"penalty": 0}),
    "denoising-ae": ("denoisingautoencoder", {"level": 0}),
    "contractive-ae": ("contractiveautoencoder", {"penalty": 0}),
    "saturating-ae": ("saturatingautoencoder", {"penalty": 0}),
    "conv-ae": ("convolutionalautoencoder", {"pooling": False}),
    "zero-bias-ae": ("zerobiasautoencoder", {"threshold": 0}),
}


@pytest.mark.parametrize("name", [pytest.param(name, marks=pytest.mark.mechanism(name)) for name in ABLATIONS])
def test_learner_filters_depend_on_the_mechanism_and_not_on_the_labels(name, tiny, rooms):
    learner, ablation = ABLATIONS[name]

    def learn_filters(labels, **overrides):
        return get_learning_steps(tiny(name, **overrides)).fit(rooms[::4], labels[::4])[learner].filters()

    default_filters = learn_filters(rooms.labels)
    assert torch.equal(default_filters, learn_filters(rooms.labels[::-1]))
    assert not torch.allclose(default_filters, learn_filters(rooms.labels, **ablation), atol=1e-4)


@pytest.mark.mechanism("dbm")
def test_dbm_training_continues_from_the_greedy_stack(tiny, rooms):
    dbm, greedy = (
        get_learning_steps(tiny("dbm")).fit(rooms)["dbm"],
        get_learning_steps(tiny("dbn", joint=False)).fit(rooms)[-1],
    )
    assert dbm.curves_["layer 2"] == greedy.curves_["layer 2"]
    assert not torch.allclose(dbm.filters(), greedy.filters(), atol=1e-3)
