"""Attention (the survey's 3.3.2).

Each `@method` function builds one method's pipeline, and its `deviations` list the differences from the cited source. A
control is a baseline method that others are compared with. The survey is Zeng et al. (2021). A `Network` trains a head,
its added layers, on the outputs of streams, which are feature-extraction steps. A global feature is one vector for the
whole image. A Places network is one that was trained on the Places scene dataset. `Join` concatenates its branches'
features.
"""

from sklearn.pipeline import Pipeline

from scene_lib.classifiers import LinearSVM
from scene_lib.compose import Join, make_pipeline
from scene_lib.encoders.normalise import Normalise
from scene_lib.encoders.pca import LocalPCA
from scene_lib.encoders.pooling import Pool
from scene_lib.encoders.vlad import VLAD
from scene_lib.methods.probes import build_global_feature
from scene_lib.methods.registry import method
from scene_lib.networks.attentive import MapMultipliers, SemanticGate
from scene_lib.networks.glimpses import LayerSpatialAttention
from scene_lib.networks.maps import Maps
from scene_lib.networks.network import Network
from scene_lib.networks.streams import AttentionInput, SemanticInput
from scene_lib.regions.peaks import HotSpots
from scene_lib.regions.pooling import RegionFeatures
from scene_lib.training import Trainer


@method(
    "cham",
    family="multi-view",
    cite="lopez2020",
    fidelity="adapted",
    deviations=(
        "The channel attention and the gate follow the authors' code.",
        "SigLIP's zero-shot scores for each grid cell replace the segmentation model; "
        "semantic_backbone='segmenter:OWNER/NAME' selects a real segmentation model.",
        "The semantic map has 7 × 7 cells, so the branch does not downsample it, and uses layer normalisation.",
        "One layer in each branch precedes the gate, where the authors' code has two convolutions.",
        "The backbone is frozen, and the branch is trained jointly with the gate.",
    ),
    needs=("weights",),
    control="imagenet-cnn",
)
def cham(
    backbone: str = "resnet18",
    semantic_backbone: str = "siglip",
    size: int = 224,
    width: int = 512,
    hidden: int = 96,
    attended: bool = True,
    gated: bool = True,
    epochs: int = 8,
) -> Pipeline:
    """Process a semantic score map in a branch with channel attention, whose output gates the RGB features."""
    streams = [Maps(backbone, (size,)), SemanticInput(semantic_backbone, max(1, size // 32), size=size)]
    return make_pipeline(Network(SemanticGate(width, hidden, attended, gated), streams, Trainer(epochs, 3e-3)))


@method(
    "ws-am",
    family="attention",
    cite="xia2019",
    fidelity="adapted",
    deviations=(
        "Built from the abstract and the survey; the paper's equations could not be checked.",
        "SigLIP replaces the Places network; scene_backbone= accepts a Places network.",
        "Grad-CAM is that of a probe fitted on the training images.",
        "Regions of two sizes are pooled from one feature map each. VLAD is the library's standard encoder.",
    ),
    needs=("weights",),
    control="imagenet-cnn",
)
def ws_am(
    backbone: str = "resnet18",
    scene_backbone: str = "siglip",
    size: int = 224,
    threshold: float = 0.4,
    dimensions: int = 64,
    components: int = 8,
) -> Pipeline:
    """Select regions of high Grad-CAM throughout; encode large ones by VLAD and max-pool small ones."""

    def build_region_features(backbone_name: str, image_size: int, width: float) -> RegionFeatures:
        return RegionFeatures(HotSpots(backbone, 2 * size, width=width, threshold=threshold), backbone_name, image_size)

    large_region_steps = (
        build_region_features(scene_backbone, size, 0.5),
        LocalPCA(dimensions, samples=16_000),
        VLAD(components, samples=16_000),
    )
    views = {
        "whole": build_global_feature(scene_backbone, size),
        "large": make_pipeline(*large_region_steps),
        "small": make_pipeline(build_region_features(backbone, 2 * size, 0.25), Pool("max"), Normalise()),
    }
    return make_pipeline(Join(views), LinearSVM())


@method(
    "layer-spatial-attention",
    family="attention",
    cite="joseph2019",
    fidelity="adapted",
    deviations=(
        "Built from the survey's description; the paper's equations could not be checked.",
        "The layer attention chooses among the backbone's top three blocks, each average-pooled to the top block's "
        "resolution and projected by a linear layer.",
        "The classifier receives the attended features as well as the LSTM's state.",
        "The backbone is frozen; tune=True fine-tunes it.",
    ),
    needs=("weights",),
    control="imagenet-cnn",
)
def layer_spatial_attention(
    backbone: str = "resnet18",
    size: int = 224,
    steps: int = 3,
    width: int = 256,
    hidden: int = 32,
    layer_attention: bool = True,
    spatial_attention: bool = True,
    epochs: int = 8,
    tune: bool = False,
) -> Pipeline:
    """At each of several steps, a convolutional LSTM selects a layer and then attends to its positions."""
    head = LayerSpatialAttention(steps, width, hidden, layer_attention, spatial_attention)
    maps = Maps(backbone, (size,), ("block:-3", "block:-2", "block:-1"))
    return make_pipeline(Network(head, [maps], Trainer(epochs, 1e-3), tune))


@method(
    "attention-map-input",
    family="attention",
    cite="zeng2021",
    fidelity="adapted",
    deviations=(
        "Built from the survey's description of its reference 119, which could not be identified.",
        "The attention map is the Grad-CAM of a probe fitted on the training images.",
        "The backbone is frozen.",
    ),
    needs=("weights",),
    control="imagenet-cnn",
)
def attention_map_input(
    backbone: str = "resnet18", size: int = 224, hidden: int = 32, attended: bool = True, epochs: int = 8
) -> Pipeline:
    """Give the network an attention map as a second input, and derive feature multipliers from it."""
    streams = [Maps(backbone, (size,)), AttentionInput(backbone, size)]
    return make_pipeline(Network(MapMultipliers(hidden, attended), streams, Trainer(epochs, 3e-3)))
