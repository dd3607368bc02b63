"""Context: sequences, graphs and random fields over regions and objects (the survey's 3.3.3).

Each `@method` function builds one method's pipeline, and its `deviations` list the differences from the cited source. A
control is a baseline method that others are compared with. The survey is Zeng et al. (2021). A `Network` trains a head,
its added layers, on the outputs of streams, which are feature-extraction steps. A global feature is one vector for the
whole image. `Join` concatenates its branches' features.
"""

from sklearn.pipeline import Pipeline

from scene_lib.classifiers import LinearSVM
from scene_lib.compose import Join, make_pipeline
from scene_lib.encoders.normalise import Normalise
from scene_lib.methods.probes import build_global_feature
from scene_lib.methods.registry import method
from scene_lib.methods.scene_specific import cfa
from scene_lib.networks.graphs import LayoutGraphs
from scene_lib.networks.maps import Maps
from scene_lib.networks.network import LearnedFeature, Network
from scene_lib.networks.sequences import RegionSequence
from scene_lib.networks.streams import RegionBoxes
from scene_lib.regions.detections import Detections
from scene_lib.regions.peaks import Peaks
from scene_lib.regions.proposals import SelectiveSearch
from scene_lib.semantic.layout import ObjectLayout
from scene_lib.semantic.object_field import SceneObjectField
from scene_lib.training import Trainer


@method(
    "m2m-bilstm",
    family="semantic",
    cite="laranjeira2019",
    fidelity="adapted",
    deviations=(
        "Built from the survey's description; the paper could not be checked.",
        "The sequence is the whole image and then its 16 largest proposals, from left to right, pooled from one "
        "feature map at 448 pixels.",
        "Each step's classifier receives the region's feature as well as the LSTM's state, and the votes' weights are "
        "learned.",
        "The backbone is frozen.",
    ),
    needs=("weights",),
    control="imagenet-cnn",
)
def m2m_bilstm(
    backbone: str = "resnet18",
    size: int = 448,
    regions: int = 16,
    hidden: int = 128,
    context: bool = True,
    weighted: bool = True,
    epochs: int = 8,
) -> Pipeline:
    """Run a bidirectional LSTM over an image's regions, predict the class at each, and take a weighted vote."""
    streams = [Maps(backbone, (size,)), RegionBoxes(SelectiveSearch(regions))]
    return make_pipeline(Network(RegionSequence(hidden, context, weighted), streams, Trainer(epochs, 3e-3)))


@method(
    "lgn",
    family="semantic",
    cite="chen2020",
    fidelity="adapted",
    deviations=(
        "Built from the abstract and the survey; the paper's equations could not be checked.",
        "The nodes are the whole image and up to 16 peaks of the activation map of a probe fitted on the training "
        "images.",
        "One graph convolution on each graph. The backbone is frozen, and its input has 448 pixels a side.",
    ),
    needs=("weights",),
    control="imagenet-cnn",
)
def lgn(
    backbone: str = "resnet18",
    size: int = 448,
    regions: int = 16,
    graphs: tuple[str, ...] = ("spatial", "similarity"),
    width: int = 256,
    epochs: int = 8,
) -> Pipeline:
    """Make discriminative regions the nodes of a spatial and of a similarity graph, and convolve on both."""
    streams = [Maps(backbone, (size,)), RegionBoxes(Peaks(backbone, size, threshold=0.2, count=regions))]
    return make_pipeline(Network(LayoutGraphs(graphs, width), streams, Trainer(epochs, 3e-3)))


@method(
    "soal",
    family="semantic",
    cite="bappy2016",
    fidelity="adapted",
    deviations=(
        "Neither the paper nor its match to the survey's row could be checked.",
        "It queries 60% of the training labels, whereas its control uses all of them; share=1 queries them all.",
        "The datasets have no object labels, so only scene labels are queried, and the detector, DETR, is not updated.",
        "The random field's edges come from the detector's own labels. The probe is refitted after each batch, not "
        "updated incrementally.",
        "The random field contains the eight highest-scoring detections, and its probabilities are not recalibrated.",
    ),
    needs=("weights",),
    control="imagenet-cnn",
)
def soal(
    backbone: str = "resnet18",
    detector_backbone: str = "detr",
    size: int = 224,
    share: float = 0.6,
    context: float = 0.2,
    strategy: str = "entropy",
) -> Pipeline:
    """Infer the scene and its objects in one random field, and actively query labels for the least certain images."""
    detector = Detections(detector_backbone, count=8)
    return make_pipeline(SceneObjectField(build_global_feature(backbone, size), detector, share, 5, context, strategy))


@method(
    "sosf-cfa-gaf",
    family="multi-view",
    cite="sun2019",
    fidelity="adapted",
    deviations=(
        "Built from the survey's description; the paper could not be checked.",
        "DETR finds the objects. Their spatial Fisher vector encodes their classes and boxes, not their appearance.",
        "The contextual feature is that of cfa, with its deviations.",
    ),
    needs=("weights",),
    control="imagenet-cnn",
)
def sosf_cfa_gaf(
    backbone: str = "resnet18", detector_backbone: str = "detr", size: int = 224, hidden: int = 128, epochs: int = 8
) -> Pipeline:
    """Concatenate three features: the objects' spatial layout, LSTM context on the map, and the global feature."""
    views = {
        "objects": ObjectLayout(Detections(detector_backbone)),
        "context": make_pipeline(LearnedFeature(cfa(backbone, size, hidden, epochs)[0]), Normalise()),
        "appearance": build_global_feature(backbone, size),
    }
    return make_pipeline(Join(views), LinearSVM())
