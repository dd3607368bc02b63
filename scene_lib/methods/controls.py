"""Controls: the global feature, of several networks or combined with a method, and models that vary one step.

Each `@method` function builds one method's pipeline, and its `deviations` list the differences from the cited source. A
control is a baseline method that others are compared with. A `Network` trains a head, its added layers, on the outputs
of streams, which are feature-extraction steps. `ConvCells` gives one local descriptor for each feature-map position. A
global feature is one vector for the whole image. `Join` concatenates its branches' features.
"""

import math

from sklearn.pipeline import Pipeline

from scene_lib.classifiers import LinearSVM, LogisticRegression
from scene_lib.compose import Join, make_pipeline
from scene_lib.encoders.bag_of_words import BagOfWords
from scene_lib.encoders.factor_analysers import FactorScores
from scene_lib.encoders.fisher import FisherVector
from scene_lib.encoders.normalise import Normalise
from scene_lib.encoders.pca import LocalPCA
from scene_lib.encoders.pooling import Flatten, Pool
from scene_lib.encoders.vlad import VLAD
from scene_lib.features.backbone import ConvCells
from scene_lib.features.patches import PatchFeatures
from scene_lib.methods.probes import build_global_feature
from scene_lib.methods.registry import method
from scene_lib.networks.attentive import Attentive
from scene_lib.networks.maps import Maps
from scene_lib.networks.network import Network
from scene_lib.regions.boxes import Grid
from scene_lib.regions.detections import Detections
from scene_lib.regions.peaks import Peaks
from scene_lib.regions.pooling import RegionFeatures
from scene_lib.regions.proposals import SelectiveSearch
from scene_lib.runtime.errors import InputError
from scene_lib.training import Trainer


@method(
    "joined-probe",
    family="control",
    cite="razavian2014",
    deviations=("A control, not a published method.",),
    needs=("weights",),
)
def joined_probe(backbone: str = "resnet18+siglip", size: int | None = None) -> Pipeline:
    """Concatenate the top-layer features of several networks, named as "a+b", and fit logistic regression."""
    features = {f"network{index}": build_global_feature(name, size) for index, name in enumerate(backbone.split("+"))}
    return make_pipeline(Join(features), LogisticRegression())


@method(
    "local-encoding",
    family="control",
    cite="cimpoi2015",
    deviations=("A control, not a published method.",),
    needs=("weights",),
)
def local_encoding(
    backbone: str = "resnet18",
    encoding: str = "fisher",
    source: str = "patches",
    sizes: tuple[int, ...] = (224, 320, 448),
    patch_size: int = 128,
    stride: int = 32,
    dimensions: int = 128,
    components: int = 64,
) -> Pipeline:
    """Apply PCA and one encoding to one kind of local feature, and fit a linear SVM.

    The `source` is "patches" (pooled from one feature map), "crops" (run through the network separately), or the name
    of a layer, for its feature-map positions.
    """
    encoders = {
        "ordered": [Flatten(), Normalise()],
        "mean": [Pool("mean"), Normalise()],
        "words": [BagOfWords(16 * components, rounds=10), Normalise(0.5)],
        "vlad": [VLAD(components)],
        "fisher": [FisherVector(components)],
        "factors": [FactorScores(max(1, components // 2))],
    }
    if encoding not in encoders:
        raise InputError(f"Unknown encoding {encoding!r}. Choose from {', '.join(encoders)}.")
    patches = PatchFeatures(backbone, sizes, patch_size, stride, source == "crops")
    local_features = patches if source in ("patches", "crops") else ConvCells(backbone, sizes, source)
    return make_pipeline(local_features, LocalPCA(dimensions), *encoders[encoding], LinearSVM())


@method(
    "region-pooling",
    family="control",
    cite="zhao2018",
    deviations=("A control, not a published method.",),
    needs=("weights",),
)
def region_pooling(
    backbone: str = "resnet18",
    source: str = "grid",
    count: int = 16,
    size: int = 448,
    detector_backbone: str = "detr",
) -> Pipeline:
    """Max-pool each channel over at most `count` regions, and fit logistic regression.

    The `source` is a square "grid" or activation "peaks", both with regions of a quarter of the image's width, the
    largest "proposals" or the highest-scoring "detections".
    """
    sources = {
        "grid": Grid((0.25,), math.isqrt(max(count, 0))),
        "proposals": SelectiveSearch(count),
        "peaks": Peaks(backbone, size, threshold=0, count=count),
        "detections": Detections(detector_backbone, 0, count),
    }
    if source not in sources:
        raise InputError(f"Unknown source {source!r}. Choose from {', '.join(sources)}.")
    regions = RegionFeatures(sources[source], backbone, size)
    return make_pipeline(regions, Pool("max"), Normalise(), LogisticRegression())


@method(
    "small-network",
    family="control",
    cite="woo2018",
    deviations=("A control, not a published method.",),
    needs=("weights",),
)
def small_network(
    backbone: str = "resnet18", size: int = 224, attention: tuple[str, ...] = (), width: int = 256, epochs: int = 8
) -> Pipeline:
    """Train two layers on the frozen map, to compare `attention`: "channel", "spatial", "pooling" or "gating"."""
    return make_pipeline(Network(Attentive(attention, width), [Maps(backbone, (size,))], Trainer(epochs, 3e-3)))
