"""RGB-D: scenes described by their objects' relations (the survey's 3.3.3, and Guo and Liang's RSBR).

Each `@method` function builds one method's pipeline, and its `deviations` list the differences from the cited source. A
control is a baseline method that others are compared with. The survey is Zeng et al. (2021). A `Network` trains a head,
its added layers, on the outputs of streams, which are feature-extraction steps. A modality is "rgb" or "depth".
"""

from collections.abc import Sequence

from sklearn.pipeline import Pipeline

from scene_lib.classifiers import LinearSVM
from scene_lib.compose import make_pipeline
from scene_lib.features.depth.grids import DepthGrid
from scene_lib.methods.registry import method
from scene_lib.networks.network import Network
from scene_lib.regions.detections import Detections
from scene_lib.rgbd.objects import LocatedObjects, RelationCounts
from scene_lib.rgbd.sentences import GuidedCaptions, TripletSentence
from scene_lib.rgbd.streams import (
    DETECTOR_DEPTH_ENCODING,
    MODALITIES,
    build_modality_streams,
    make_modality_pipeline,
    validate_modalities,
)
from scene_lib.training import Trainer


def build_object_locator(detector: str, modalities: Sequence[str], fused: bool = True) -> LocatedObjects:
    """Build the step that detects objects, with their distances if "depth" is among `modalities`.

    Parameters
    ----------
    detector : str
        The detector's name.
    modalities : Sequence[str]
        "rgb", "depth" or both.
    fused : bool, default=True
        Whether to detect in every modality and merge the detections. Otherwise only the first is used.

    Returns
    -------
    LocatedObjects
        The unfitted step.
    """
    detection_modalities = validate_modalities(modalities)[: None if fused else 1]
    detectors = [
        make_modality_pipeline(modality, Detections(detector, 0.3, 24), encoding=DETECTOR_DEPTH_ENCODING)
        for modality in detection_modalities
    ]
    return LocatedObjects(detectors, DepthGrid() if "depth" in modalities else None)


@method(
    "coor",
    family="rgbd",
    cite="song2020",
    fidelity="adapted",
    deviations=(
        "Built from the survey's description; the paper's relations could not be checked.",
        "DETR, trained on COCO's photographs, finds the objects, in the RGB image and in a shaded rendering of the "
        "depth. The paper trains a detector for each modality on the dataset's own objects.",
        "No other feature is concatenated; with_global=True adds one.",
    ),
    needs=("weights", "depth"),
    control="rgbd-concat",
)
def coor(detector_backbone: str = "detr", modalities: tuple[str, ...] = MODALITIES) -> Pipeline:
    """Count how often each pair of object classes occurs in each spatial relation."""
    return make_pipeline(RelationCounts(build_object_locator(detector_backbone, modalities)), LinearSVM())


@method(
    "soor",
    family="rgbd",
    cite="song2020",
    fidelity="adapted",
    deviations=(
        "Built from the survey's description, with the detector and relations of coor.",
        "A BiLSTM encodes the triplets of the six highest-scoring objects.",
        "The global and local features are frozen, and one softmax layer classifies them with the sentence.",
    ),
    needs=("weights", "depth"),
    control="rgbd-concat",
)
def soor(
    backbone: str = "resnet18",
    detector_backbone: str = "detr",
    size: int = 224,
    modalities: tuple[str, ...] = MODALITIES,
    hidden: int = 64,
    joined: bool = True,
    epochs: int = 8,
) -> Pipeline:
    """Encode the object-relation-object triplets as a sentence, and concatenate global and local features."""
    streams = [
        build_object_locator(detector_backbone, modalities),
        *build_modality_streams(modalities, backbone, size) * joined,
    ]
    return make_pipeline(Network(TripletSentence(hidden), streams, Trainer(epochs, 3e-3)))


@method(
    "rsbr",
    family="rgbd",
    cite="guo2021",
    fidelity="adapted",
    deviations=(
        "The source is a short abstract with no equations, so the following details are this implementation's choices.",
        "The detector is that of coor. Proposal fusion merges boxes of one class that overlap by half, and combines "
        "their scores as independent evidence. The twelve highest-scoring objects are kept.",
        "The template gives an object's size, name, position in the image and distance. It never names a scene class.",
        "The attention constraint is the divergence between the two networks' attention over the objects.",
        "The loss adjustment is the divergence between their class probabilities. Both terms have a weight of one.",
        "The Semantic Network is trained first, is then frozen, and does not contribute to predictions.",
        "The features that the source's tables combine with it are those of soor. A second classifier receives them "
        "together with the captions.",
    ),
    needs=("weights", "depth"),
    control="rgbd-concat",
)
def rsbr(
    backbone: str = "resnet18",
    detector_backbone: str = "detr",
    size: int = 224,
    modalities: tuple[str, ...] = MODALITIES,
    hidden: int = 64,
    constraint: float = 1.0,
    adjustment: float = 1.0,
    fused: bool = True,
    joined: bool = True,
    epochs: int = 8,
) -> Pipeline:
    """Let an attention network over object labels guide a BiLSTM over captions that relate each object to the scene."""
    objects = build_object_locator(detector_backbone, modalities, fused)
    streams = [objects, *build_modality_streams(modalities, backbone, size) * joined]
    return make_pipeline(Network(GuidedCaptions(hidden, constraint, adjustment), streams, Trainer(epochs, 3e-3)))
