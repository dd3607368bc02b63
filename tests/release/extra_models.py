"""Models with stored state that no default recipe has. The imports are those of the release being pinned."""

from functools import partial

import torch

import scene_lib as sl
from scene_lib.applications import detection, pose, retrieval, segmentation
from scene_lib.applications.boxes import Objects
from scene_lib.applications.masks import DenseCRF
from scene_lib.augmentation import WithCrops
from scene_lib.classifiers import KernelSVM, LinearSVM, LogisticRegression
from scene_lib.compose import Merge
from scene_lib.data.figures import render_figures
from scene_lib.encoders.normalise import Centre
from scene_lib.encoders.pca import PCA, LocalPCA
from scene_lib.encoders.pooling import Flatten, Pool
from scene_lib.features.backbone import ConvCells
from scene_lib.features.gist import Gist
from scene_lib.features.otc import OTC
from scene_lib.features.segmentation import SegmenterFeature
from scene_lib.networks.attentive import ATTENTION_TYPES, Attentive
from scene_lib.networks.blocks.pretraining import PretrainedNetwork
from scene_lib.networks.blocks.small import Cascade, PlainPixels, SmallCNN
from scene_lib.networks.fine_tuning import Augment, FineTuning
from scene_lib.networks.fusion import StageClassifiers
from scene_lib.networks.head import Softmax
from scene_lib.networks.local_supervision import LocalSupervision, SupervisedCells
from scene_lib.networks.maps import Maps
from scene_lib.networks.network import Network
from scene_lib.networks.regularisers import Regularised
from scene_lib.parts import walk_estimators
from scene_lib.regions.boxes import Grid
from scene_lib.regions.detections import DetectorFeature
from scene_lib.stacking import Stack
from scene_lib.training import Trainer

BACKBONE = "test_resnet"
# These methods' files are too large with the usual tiny parameters.
SMALL_OVERRIDES = {
    **{name: {} for name in ("dmmf", "acm", "kfs", "hypergraph-sc", "laplacian-sc", "lm-cnn")},
    **{name: {"backbone": "siglip-tiny"} for name in ("duca", "llc-sse", "vsad")},
    "tiny-image": {"size": 4},
    "hik-codebook": {"words": 3, "levels": 1},
    "dcnn": {"width": 4},
}
SMALL_PARAMETERS = {
    "StackedMaps": {"layers": ("stage:1",)},
    "LaplacianCodes": {"templates": 32},
    "HypergraphCodes": {"templates": 32},
}


def create_trainer():
    return Trainer(2, 1e-2, steps=2)


def create_probe(*steps):
    return sl.make_pipeline(*steps, LogisticRegression())


def create_network(head, layers=("map",), **options):
    return Network(head, [Maps(BACKBONE, (64,), layers)], create_trainer(), **options)


def list_classifiers():
    def create_gists():
        return {"coarse": Gist(32, blocks=1), "fine": Gist(32, blocks=2)}

    def create_probes():
        return {name: create_probe(gist) for name, gist in create_gists().items()}

    terms = dict.fromkeys(["l1", "triplet", "auxiliary", "label-consistency", "clustering"], 0.1)
    small_cnn = SmallCNN(2, 4, prelu=True, batch_norm=True, pooling="deformation", augment=Augment())
    return {
        "join": sl.make_pipeline(sl.Join(create_gists(), {"fine": 0.5}), Centre(), LinearSVM()),
        "merge": sl.make_pipeline(Merge(create_gists(), "product"), PCA(4), KernelSVM()),
        "fuse": sl.Fuse(create_probes(), "product"),
        "stack": Stack(create_probes()),
        "with-crops": WithCrops(create_probe(Gist(32, blocks=1))),
        "local-supervision": create_probe(
            SupervisedCells(create_network(LocalSupervision(), ("stage:1", "embedding"))), Pool("max")
        ),
        # The "otc" method's hard assignments depend on the processor's rounding.
        "pooled-otc": create_probe(OTC(64), Pool("mean")),
        "flatten": create_probe(ConvCells(BACKBONE, (64,)), LocalPCA(4), Flatten()),
        "segmenter-feature": create_probe(SegmenterFeature("segmenter:owner/segformer-tiny")),
        "detector-feature": create_probe(DetectorFeature("detr-tiny", 64)),
        "attentive": create_network(Attentive(ATTENTION_TYPES, 16)),
        "stage-classifiers": create_network(StageClassifiers(), ("stage:-2", "map")),
        "regularised": create_network(Regularised(Attentive(width=8), terms)),
        "fine-tuned": create_network(Softmax(), ("stage:1",), tune=FineTuning(trainer=create_trainer())),
        "cascade": Network(Cascade(small_cnn), [PlainPixels(48)], create_trainer()),
        "pretrained": PretrainedNetwork(SmallCNN(2, 4), [PlainPixels(48)], create_trainer()),
    }


def list_applications(train):
    boxes = torch.tensor([[0.0, 0.0, 0.4, 0.4], [0.6, 0.6, 1.0, 1.0]])
    objects = [Objects(boxes, torch.tensor([1, 2]), torch.ones(2))] * len(train)
    masks = torch.zeros(len(train), 12, 12, dtype=torch.uint8)
    masks[:, :5, :5], masks[:, 7:, 7:] = 1, 2
    figures = render_figures(range(16))

    def create_detector(detector_class, **options):
        return detector_class(BACKBONE, "stage:1", 32, Grid((0.36,), 4), **options)

    def create_fcn(**options):
        return segmentation.FCN(backbone=BACKBONE, size=64, trainer=create_trainer(), **options)

    detectors = [
        detection.UsualPlaces(),
        create_detector(detection.SPPNet),
        create_detector(detection.RCNN),
        create_detector(detection.FastRCNN, width=4, trainer=create_trainer()),
    ]
    pose_models = [pose.MeanPose(), pose.HolisticPose(2, create_trainer()), pose.PartPose(2, create_trainer())]
    searches = [retrieval.learned_similarity(BACKBONE), retrieval.sub_patches(BACKBONE, 64, 4)]
    rows = [
        *((model, "detect", (train, objects)) for model in detectors),
        (segmentation.UsualMask(), "segment", (train, masks)),
        (create_fcn(crf=DenseCRF(8)), "segment", (train, masks)),
        (segmentation.FromBoxes(create_fcn(hidden=4), crf=DenseCRF(8)), "segment", (train, objects)),
        *((model, "pose", figures) for model in pose_models),
        *((model, "retrieve", (train, train.labels)) for model in searches),
    ]
    return {type(model).__name__.lower(): (task, partial(model.fit, *data)) for model, task, data in rows}


def list_extra_models(create_tiny, train):
    """Return `{name: (task, function that returns the fitted model)}`."""
    classifiers = list_classifiers() | {name: create_tiny(name) for name in ("random-filters", "kmeans-patches")}
    for name, overrides in SMALL_OVERRIDES.items():
        classifiers[f"small-{name}"] = model = create_tiny(name, **overrides)
        for part in walk_estimators(model):
            vars(part).update(SMALL_PARAMETERS.get(type(part).__name__, {}))
    jobs = {name: ("classify", partial(model.fit, train, train.labels)) for name, model in classifiers.items()}
    jobs["calibrated"] = ("classify", partial(sl.train, train, sl.create_method("gist", size=32, blocks=1)))
    return jobs | list_applications(train)
