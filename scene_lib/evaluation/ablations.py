"""Ablations: the same method with and without one component.

A recipe is the function that builds a method's pipeline, and overrides are its non-default arguments.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from scene_lib.evaluation.result import Result
from scene_lib.methods.registry import create_method, list_methods
from scene_lib.networks.regularisers import DEFAULT_TERM_WEIGHTS
from scene_lib.parts import describe_model


class Ablation(NamedTuple):
    """The two variants of a method that isolate one component.

    Parameters
    ----------
    method : str
        The method name.
    ablated_overrides : mapping
        The recipe overrides of the variant without the component.
    full_overrides : mapping
        The recipe overrides of the variant with the component.
    ablated_method : str
        The method name of the variant without the component, if it is not `method`.
    """

    method: str
    ablated_overrides: Mapping[str, Any]
    full_overrides: Mapping[str, Any] = {}
    ablated_method: str = ""

    def create_models(self) -> list[Any]:
        """Return the unfitted models with and without the component, in that order."""
        return [
            create_method(self.method, **self.full_overrides),
            create_method(self.ablated_method or self.method, **self.ablated_overrides),
        ]


_SMALL_NETWORK = "small-network"
RGB_ABLATIONS = {
    "semantic": {
        "448 pixels for 224": Ablation("imagenet-cnn", {}, {"size": 448}),
        "weldon: extremes for the mean": Ablation("weldon", {"top": 196, "bottom": 0}),
        "weldon: lowest regions": Ablation("weldon", {"bottom": 0}),
        "metaobject-cnn: pruning": Ablation("metaobject-cnn", {"outliers": 0}),
        "urdl: label consistency": Ablation("urdl", {"consistency": 0}),
    },
    "attention": {
        "channel attention": Ablation(_SMALL_NETWORK, {}, {"attention": "channel"}),
        "spatial attention": Ablation(_SMALL_NETWORK, {}, {"attention": "spatial"}),
        "attentive pooling": Ablation(_SMALL_NETWORK, {}, {"attention": "pooling"}),
        "context gating": Ablation(_SMALL_NETWORK, {}, {"attention": "gating"}),
        "cham: channel attention": Ablation("cham", {"attended": False}),
        "cham: semantic gate": Ablation("cham", {"gated": False}),
        "choice of layer": Ablation("layer-spatial-attention", {"layer_attention": False}),
        "choice of place": Ablation("layer-spatial-attention", {"spatial_attention": False}),
        "attention map as input": Ablation("attention-map-input", {"attended": False}),
    },
    "context": {
        "m2m-bilstm: sequence": Ablation("m2m-bilstm", {"context": False}),
        "m2m-bilstm: weighted vote": Ablation("m2m-bilstm", {"weighted": False}),
        "lgn: spatial graph": Ablation("lgn", {"graphs": "similarity"}),
        "lgn: similarity graph": Ablation("lgn", {"graphs": "spatial"}),
        "lgn: both graphs": Ablation("lgn", {"graphs": ()}),
        "soal: random field": Ablation("soal", {"context": 0}),
        "soal: active choice": Ablation("soal", {"strategy": "random"}),
        "soal: the other labels": Ablation("soal", {}, {"share": 1}),
    },
    "regularisers": {name: Ablation(_SMALL_NETWORK, {}, {"regularisers": name}) for name in DEFAULT_TERM_WEIGHTS},
}
_NO_CONCATENATION: dict[str, Any] = {"joined": False}
_DEPTH_ONLY: dict[str, Any] = {"modalities": "depth"}
RGBD_ABLATIONS = {
    "depth-training": {
        "fine-tuning": Ablation("depth-fine-tuned", _DEPTH_ONLY, _DEPTH_ONLY, ablated_method="rgbd-concat"),
        "dcnn: patches first": Ablation("dcnn", _DEPTH_ONLY | {"patches": False}, _DEPTH_ONLY),
        "trecgnet: translation": Ablation("trecgnet", _DEPTH_ONLY | {"translation": 0}, _DEPTH_ONLY),
        "ss-cnn: segmentation": Ablation("ss-cnn", {"segmentation": 0}),
        "co-training: exchange": Ablation("co-training", {"rounds": 0}),
    },
    "rgbd-fusion": {
        "gated-fusion: gate": Ablation("gated-fusion", {"gated": False}),
        "mapnet: attention within": Ablation("mapnet", {"within": False}),
        "mapnet: attention across": Ablation("mapnet", {"across": False}),
        "acm: graph within": Ablation("acm", {"within": False}),
        "acm: graph across": Ablation("acm", {"across": False}),
        "lm-cnn: ranking": Ablation("lm-cnn", {"ranked": False}),
        "msmm: correlation": Ablation("msmm", {"redundancy": 0}),
        "macaff: group lasso": Ablation("macaff", {"sparsity": 0}),
        "macaff: exclusive lasso": Ablation("macaff", {"exclusion": 0}),
        "mmml: coupling": Ablation("mmml", {"coupling": 0}),
        "dmmf: pairs across": Ablation("dmmf", {"across": 0}),
        "df2net: correlation": Ablation("df2net", {"correlation": 0}),
        "kfs: like attention": Ablation("kfs", {"similarity": 0}),
        "kfs: triplets across": Ablation("kfs", {"triplet": 0}),
        "msn: consistent cells": Ablation("msn", {"consistent": 0}),
        "dmmf: pairs within": Ablation("dmmf", {"within": 0}),
        "df2net: triplets within": Ablation("df2net", {"triplet": 0}),
        "msn: distinct globals": Ablation("msn", {"distinct": 0}),
    },
    "guidance": {
        "attention constraint": Ablation("rsbr", _NO_CONCATENATION | {"constraint": 0}, _NO_CONCATENATION),
        "loss adjustment": Ablation("rsbr", _NO_CONCATENATION | {"adjustment": 0}, _NO_CONCATENATION),
        "both": Ablation("rsbr", _NO_CONCATENATION | {"constraint": 0, "adjustment": 0}, _NO_CONCATENATION),
        "proposal fusion": Ablation("rsbr", _NO_CONCATENATION | {"fused": False}, _NO_CONCATENATION),
        "both, with features joined": Ablation("rsbr", {"constraint": 0, "adjustment": 0}),
        "joining features to rsbr": Ablation("rsbr", _NO_CONCATENATION),
        "joining features to soor": Ablation("soor", _NO_CONCATENATION),
    },
}
_UNREGULARISED: dict[str, Any] = {"ablated_overrides": {"penalty": 0}, "ablated_method": "sparse-ae"}
LEARNER_ABLATIONS = {
    "boltzmann": {
        "rbm: training": Ablation("rbm", {"epochs": 0}),
        "rbm: persistent chains": Ablation("rbm", {}, {"persistent": True}),
        "rbm: rectified units": Ablation("rbm", {}, {"kind": "rectified"}),
        "dbn: up-down tuning": Ablation("dbn", {"joint": False}),
        "dbm: centring": Ablation("dbm", {"centred": False}),
        "dem: joint training": Ablation("dem", {"joint": False}),
    },
    "autoencoders": {
        "sparsity": Ablation("sparse-ae", **_UNREGULARISED),
        "noise": Ablation("denoising-ae", **_UNREGULARISED),
        "contraction": Ablation("contractive-ae", **_UNREGULARISED),
        "saturation": Ablation("saturating-ae", {"penalty": 0}),
        "zero-bias-ae: threshold": Ablation("zero-bias-ae", {"threshold": 0}),
        "conv-ae: pooling": Ablation("conv-ae", {"pooling": False}),
        "deep-ae: pre-training": Ablation("deep-ae", {"pretrained": False}),
    },
}
_COMBINED_REGULARISATION: dict[str, Any] = {"batch_norm": True, "augment": True, "drop": "units"}
_BLOCK_OVERRIDES: dict[str, dict[str, dict[str, Any]]] = {
    "cnn-layers": {
        "network in network": {"mlpconv": True},
        **{f"{kind} pooling": {"pooling": kind} for kind in ("average", "stochastic", "pyramid", "deformation")},
        "PReLU": {"prelu": True},
        "batch normalisation": {"batch_norm": True},
    },
    "cnn-training": {
        "Dropout": {"drop": "units"},
        "DropConnect": {"drop": "weights"},
        "augmentation": {"augment": True},
        "weight decay": {"decay": 1.0},
        "pre-training with labels": {"pretraining": "nyud2"},
        "pre-training without labels": {"pretraining": "exemplars"},
        "cascade of two": {"stages": 2},
        "ensemble of two": {"members": 2},
        "twice the epochs": {"epochs": 48},
        "normalisation, augmentation and Dropout": _COMBINED_REGULARISATION,
    },
}
BLOCK_ABLATIONS = {
    study: {name: Ablation("small-cnn", {}, overrides) for name, overrides in blocks.items()}
    for study, blocks in _BLOCK_OVERRIDES.items()
}
ABLATIONS = RGB_ABLATIONS | RGBD_ABLATIONS | LEARNER_ABLATIONS | BLOCK_ABLATIONS


def list_ablation_models(study: str) -> list[Any]:
    """List the distinct models that an ablation study has to record.

    Methods with default parameters, or restricted to one modality, are recorded elsewhere and are omitted.

    Parameters
    ----------
    study : str
        A key of `ABLATIONS`.

    Returns
    -------
    list of estimators
        The unfitted models.
    """
    models = {repr(model.recipe): model for ablation in ABLATIONS[study].values() for model in ablation.create_models()}
    return [
        model
        for model in models.values()
        if model.recipe["overrides"].keys() - {"modalities"} or model.recipe["method"] not in list_methods()
    ]


def pair_ablation_results(study: str, results: Sequence[Result]) -> dict[str, tuple[Result, Result]]:
    """Pair the results with and without each component of a study.

    Parameters
    ----------
    study : str
        A key of `ABLATIONS`.
    results : sequence of Result
        Results that include every variant in the study.

    Returns
    -------
    dict of str to (Result, Result)
        By ablation name, the result with the component and the result without it.
    """

    def find_result(method: str, overrides: Mapping[str, Any]) -> Result:
        return next(
            result for result in results if (result.method, result.overrides) == (method, describe_model(overrides))
        )

    pairs = {name: ablation.create_models() for name, ablation in ABLATIONS[study].items()}
    return {
        name: (find_result(**full_model.recipe), find_result(**ablated_model.recipe))
        for name, (full_model, ablated_model) in pairs.items()
    }
