"""RGB-D: fusion learned by gradient descent (the survey's 3.4.2). Every head receives the same frozen feature maps.

Each `@method` function builds one method's pipeline, and its `deviations` list the differences from the cited source. A
control is a baseline method that others are compared with. The survey is Zeng et al. (2021). A `Network` trains a head,
its added layers, on the outputs of streams, which are feature-extraction steps. A modality is "rgb" or "depth".
"""

from typing import Any

from sklearn.pipeline import Pipeline

from scene_lib.classifiers import LinearSVM
from scene_lib.compose import make_pipeline
from scene_lib.methods.registry import method
from scene_lib.networks.network import LearnedFeature, Network
from scene_lib.networks.streams import RegionBoxes
from scene_lib.regions.boxes import Grid
from scene_lib.regions.proposals import SelectiveSearch
from scene_lib.rgbd.embeddings import DistinctAndCorrelated, PairedMetric
from scene_lib.rgbd.key_cells import KeyCells, KeyGraphs
from scene_lib.rgbd.local_regions import ObjectLevelFusion, RankedProposals
from scene_lib.rgbd.streams import MODALITIES, build_modality_streams, make_modality_pipeline, validate_modalities
from scene_lib.rgbd.weighing import GatedFusion, ModalAttention
from scene_lib.training import Trainer

LEARNING_RATE = 3e-3


def build_metric_pipeline(head: PairedMetric, streams: list[Any], epochs: int) -> Pipeline:
    """Build a pipeline that learns a metric, and fits a linear SVM to the embeddings.

    Parameters
    ----------
    head : PairedMetric
        The projections and their loss.
    streams : list of Step
        The feature extractors whose outputs are the inputs of `head`.
    epochs : int
        The number of epochs for which `head` is trained.

    Returns
    -------
    Pipeline
        Unfitted.
    """
    return make_pipeline(LearnedFeature(Network(head, streams, Trainer(epochs, 1e-4))), LinearSVM())


@method(
    "mmml",
    family="rgbd",
    cite="zheng2017",
    fidelity="adapted",
    deviations=(
        "Built from one sentence of the survey; the paper could not be checked.",
        "The linear maps are trained by gradient descent on frozen features, and the tasks are coupled by a shared "
        "matrix.",
    ),
    needs=("weights", "depth"),
    control="rgbd-concat",
)
def mmml(
    backbone: str = "resnet18",
    size: int = 224,
    modalities: tuple[str, ...] = MODALITIES,
    coupling: float = 0.1,
    epochs: int = 4,
) -> Pipeline:
    """Learn the modalities' metrics as related tasks: a shared linear map, plus a small modality-specific one."""
    return build_metric_pipeline(
        PairedMetric(coupling=coupling), build_modality_streams(modalities, backbone, size), epochs
    )


@method(
    "dmmf",
    family="rgbd",
    cite="zhu2016",
    fidelity="adapted",
    deviations=(
        "Built from the survey's description; the paper's equations could not be checked.",
        "The backbone is frozen, and the fusion layer is trained by gradient descent.",
    ),
    needs=("weights", "depth"),
    control="rgbd-concat",
)
def dmmf(
    backbone: str = "resnet18",
    size: int = 224,
    modalities: tuple[str, ...] = MODALITIES,
    within: float = 1.0,
    across: float = 0.3,
    epochs: int = 4,
) -> Pipeline:
    """Project each modality so that each class is compact, and close to the same class in the other modality."""
    return build_metric_pipeline(
        PairedMetric(within, across), build_modality_streams(modalities, backbone, size), epochs
    )


@method(
    "df2net",
    family="rgbd",
    cite="li2018",
    fidelity="adapted",
    deviations=(
        "Built from the survey's description; the paper's equations could not be checked.",
        "The first stage trains one layer on the frozen backbone. Correlation is the cosine of centred embeddings.",
    ),
    needs=("weights", "depth"),
    control="rgbd-concat",
)
def df2net(
    backbone: str = "resnet18",
    size: int = 224,
    modalities: tuple[str, ...] = MODALITIES,
    width: int = 512,
    triplet: float = 0.3,
    correlation: float = 0.3,
    epochs: int = 8,
) -> Pipeline:
    """Train each modality with a triplet loss, then fuse modality-specific embeddings with correlated ones."""
    head = DistinctAndCorrelated(width, triplet, correlation)
    return make_pipeline(Network(head, build_modality_streams(modalities, backbone, size), Trainer(epochs, 1e-3)))


@method(
    "kfs",
    family="rgbd",
    cite="xiong2019",
    fidelity="adapted",
    deviations=(
        "Built from the survey's description; the paper's equations could not be checked.",
        "The backbone is frozen, and the key feature-map positions, of one scale, are averaged.",
    ),
    needs=("weights", "depth"),
    control="rgbd-concat",
)
def kfs(
    backbone: str = "resnet18",
    size: int = 224,
    modalities: tuple[str, ...] = MODALITIES,
    width: int = 128,
    similarity: float = 0.3,
    triplet: float = 0.3,
    epochs: int = 8,
) -> Pipeline:
    """Select key positions by attention maps that agree between modalities, and concatenate the global features."""
    head = KeyCells(width=width, similarity=similarity, triplet=triplet)
    return make_pipeline(
        Network(head, build_modality_streams(modalities, backbone, size), Trainer(epochs, LEARNING_RATE))
    )


@method(
    "msn",
    family="rgbd",
    cite="xiong2020",
    fidelity="adapted",
    deviations=(
        "Built from the survey's description; the paper's equations could not be checked.",
        "The backbone is frozen. Key positions are selected as in kfs, not by the paper's sampling module.",
    ),
    needs=("weights", "depth"),
    control="rgbd-concat",
)
def msn(
    backbone: str = "resnet18",
    size: int = 224,
    modalities: tuple[str, ...] = MODALITIES,
    width: int = 128,
    distinct: float = 1.0,
    consistent: float = 0.3,
    epochs: int = 8,
) -> Pipeline:
    """Train the modalities' global features to be distinct, and their local features to be consistent."""
    head = KeyCells(width=width, distinct=distinct, consistent=consistent)
    return make_pipeline(
        Network(head, build_modality_streams(modalities, backbone, size), Trainer(epochs, LEARNING_RATE))
    )


@method(
    "acm",
    family="rgbd",
    cite="yuan2019",
    fidelity="adapted",
    deviations=(
        "Built from the survey's description; the paper's equations could not be checked.",
        "The backbone is frozen. Edges are based on the positions' feature similarity, with no centre and sub-centre "
        "nodes.",
    ),
    needs=("weights", "depth"),
    control="rgbd-concat",
)
def acm(
    backbone: str = "resnet18",
    size: int = 224,
    modalities: tuple[str, ...] = MODALITIES,
    width: int = 128,
    within: bool = True,
    across: bool = True,
    epochs: int = 8,
) -> Pipeline:
    """Convolve on graphs of key positions within and then across modalities, and concatenate the global features."""
    head = KeyGraphs(width=width, within=within, across=across)
    return make_pipeline(
        Network(head, build_modality_streams(modalities, backbone, size), Trainer(epochs, LEARNING_RATE))
    )


@method(
    "mapnet",
    family="rgbd",
    cite="li2019",
    fidelity="adapted",
    deviations=(
        "Built from the survey's description; the paper's equations could not be checked.",
        "The regions are a grid of two scales on the frozen maps, not a detector's proposals.",
    ),
    needs=("weights", "depth"),
    control="rgbd-concat",
)
def mapnet(
    backbone: str = "resnet18",
    size: int = 224,
    modalities: tuple[str, ...] = MODALITIES,
    width: int = 256,
    within: bool = True,
    across: bool = True,
    epochs: int = 8,
) -> Pipeline:
    """Apply attention pooling to each modality's regions and then to the modalities; append the global features."""
    streams = [*build_modality_streams(modalities, backbone, size), RegionBoxes(Grid((0.5, 0.3), 3))]
    return make_pipeline(Network(ModalAttention(width, within, across), streams, Trainer(epochs, 1e-3)))


@method(
    "gated-fusion",
    family="rgbd",
    cite="cheng2017",
    fidelity="adapted",
    deviations=(
        "Built from the survey's description; the paper could not be checked.",
        "The paper addresses segmentation. Here the gated positions' scores are averaged to classify the scene, on "
        "frozen maps.",
    ),
    needs=("weights", "depth"),
    control="rgbd-concat",
)
def gated_fusion(
    backbone: str = "resnet18",
    size: int = 224,
    modalities: tuple[str, ...] = MODALITIES,
    hidden: int = 32,
    gated: bool = True,
    epochs: int = 8,
) -> Pipeline:
    """Weight colour against depth at every feature-map position with a learned gate."""
    streams = build_modality_streams(modalities, backbone, size)
    return make_pipeline(Network(GatedFusion(hidden, gated), streams, Trainer(epochs, LEARNING_RATE)))


@method(
    "lm-cnn",
    family="rgbd",
    cite="cai2019",
    fidelity="adapted",
    deviations=(
        "Built from the survey's table; the paper could not be checked.",
        "The proposals are selective search's 16 largest in each modality, and clusters are ranked by class entropy.",
        "Local fine-tuning trains one layer on the frozen maps. The global features are concatenated.",
    ),
    needs=("weights", "depth"),
    control="rgbd-concat",
)
def lm_cnn(
    backbone: str = "resnet18",
    size: int = 224,
    modalities: tuple[str, ...] = MODALITIES,
    width: int = 256,
    ranked: bool = True,
    epochs: int = 8,
) -> Pipeline:
    """Cluster both modalities' proposals, keep the discriminative ones, fine-tune on them and fuse them by region."""
    sources = [make_modality_pipeline(modality, SelectiveSearch(16)) for modality in validate_modalities(modalities)]
    proposals = RankedProposals(sources, build_modality_streams(modalities, backbone, size), ranked=ranked)
    streams = [*build_modality_streams(modalities, backbone, size), proposals]
    return make_pipeline(Network(ObjectLevelFusion(width), streams, Trainer(epochs, LEARNING_RATE)))
