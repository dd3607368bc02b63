"""RGB-D: the control, depth-specific features, and fusion of frozen features (the survey's 3.4).

Each `@method` function builds one method's pipeline, and its `deviations` list the differences from the cited source. A
control is a baseline method that others are compared with. The survey is Zeng et al. (2021). A `Network` trains a head,
its added layers, on the outputs of streams, which are feature-extraction steps. A teacher is a frozen step whose
outputs are used only in the training loss. `ConvCells` gives one local descriptor for each feature-map position. A
global feature is one vector for the whole image. A Places network is one that was trained on the Places scene dataset.
A modality is "rgb" or "depth". HHA encodes depth as three channels: horizontal disparity, height above the ground and
angle to gravity. `Join` concatenates its branches' features. `Fuse` combines several classifiers' probabilities.
"""

from collections.abc import Sequence
from typing import Any

from sklearn.pipeline import Pipeline

from scene_lib.classifiers import LinearSVM, LogisticRegression
from scene_lib.classifiers.centroids import CentroidVote
from scene_lib.classifiers.group_lasso import ModalityAware
from scene_lib.compose import Fuse, Join, make_pipeline
from scene_lib.encoders.fisher import FisherVector
from scene_lib.encoders.pca import LocalPCA
from scene_lib.features.backbone import ConvCells
from scene_lib.features.weights.checkpoints import is_detector
from scene_lib.methods.global_features import fine_tuned_cnn
from scene_lib.methods.multi_layer import list_top_stages
from scene_lib.methods.probes import build_global_feature
from scene_lib.methods.registry import method
from scene_lib.networks.fine_tuning import Augment
from scene_lib.networks.network import Network
from scene_lib.networks.streams import Pixels, SemanticInput, Together
from scene_lib.rgbd.co_training import CoTraining
from scene_lib.rgbd.layer_choice import ChosenBranches
from scene_lib.rgbd.shallow import ShallowNetwork
from scene_lib.rgbd.streams import (
    DETECTOR_DEPTH_ENCODING,
    MODALITIES,
    build_modality_streams,
    make_modality_pipeline,
    validate_modalities,
)
from scene_lib.rgbd.translation import Translation
from scene_lib.training import Trainer


def build_stage_features(
    modality: str, backbone: str, size: int | None, stages: int = 2, encoding: str = "hha"
) -> Pipeline:
    """Build a pipeline that concatenates the L2-normalised means of a backbone's top stages, on one modality.

    A detector gives its global feature instead.

    Parameters
    ----------
    modality : {"rgb", "depth"}
        The input modality.
    backbone : str
        The network's name.
    size : int or None
        Input height and width, in pixels, or None for the backbone's.
    stages : int, default=2
        Number of top stages.
    encoding : str, default="hha"
        How depth is encoded as an image.

    Returns
    -------
    Pipeline
        Transforms scenes to `(images, dim)`.
    """
    if is_detector(backbone):
        return make_modality_pipeline(modality, build_global_feature(backbone), encoding=DETECTOR_DEPTH_ENCODING)
    layers = {
        layer: build_global_feature(backbone, size, layer) for layer in (*list_top_stages(stages)[:-1], "embedding")
    }
    return make_modality_pipeline(modality, Join(layers), encoding=encoding)


def fuse_with_rgb(depth_model: Any, modalities: Sequence[str], backbone: str, size: int) -> Pipeline:
    """Multiply a depth classifier's probabilities by those of a linear probe on the RGB image.

    Parameters
    ----------
    depth_model : estimator
        The unfitted depth classifier.
    modalities : Sequence[str]
        "rgb", "depth" or both. With one modality, only its classifier is used.
    backbone : str
        The RGB probe's network.
    size : int
        The RGB probe's input height and width, in pixels.

    Returns
    -------
    Pipeline
        The unfitted model.
    """
    models = {
        "rgb": make_pipeline(build_stage_features("rgb", backbone, size), LogisticRegression()),
        "depth": depth_model,
    }
    return make_pipeline(Fuse({name: models[name] for name in validate_modalities(modalities)}, "product"))


@method(
    "rgbd-concat",
    family="rgbd",
    cite="song2015",
    deviations=(
        "An ImageNet network, where the published figures use a Places one.",
        "The feature concatenates the L2-normalised means of the top two stages, as in the other RGB-D methods.",
        "The SVM is linear.",
    ),
    needs=("weights", "depth"),
)
def rgbd_concat(
    backbone: str = "resnet18",
    size: int = 224,
    modalities: tuple[str, ...] = MODALITIES,
    encoding: str = "hha",
    stages: int = 2,
) -> Pipeline:
    """Concatenate one frozen network's features of the RGB image and of the encoded depth, and fit a linear SVM."""
    features = {
        modality: build_stage_features(modality, backbone, size, stages, encoding)
        for modality in validate_modalities(modalities)
    }
    return make_pipeline(Join(features), LinearSVM())


@method(
    "joined-rgbd",
    family="control",
    cite="song2015",
    deviations=("A control, not a published method.",),
    needs=("weights", "depth"),
)
def joined_rgbd(backbone: str = "resnet18+siglip", size: int | None = None) -> Pipeline:
    """Apply rgbd-concat to several networks, named as "a+b". Detectors get the depth encoding of the other methods."""
    networks = enumerate(backbone.split("+"))
    features = {
        f"{modality}{index}": build_stage_features(modality, name, size)
        for index, name in networks
        for modality in MODALITIES
    }
    return make_pipeline(Join(features), LinearSVM())


@method(
    "depth-fine-tuned",
    family="rgbd",
    cite="zeng2021",
    deviations=(
        "The survey describes the practice, not one paper's settings. The training is that of fine-tuned-cnn, without "
        "its colour jitter and rotation, which would corrupt the encoded heights and angles.",
        "The RGB network stays frozen, and the two classifiers' probabilities are multiplied.",
    ),
    needs=("weights", "depth"),
    control="rgbd-concat",
)
def depth_fine_tuned(
    backbone: str = "resnet18", size: int = 224, modalities: tuple[str, ...] = MODALITIES, epochs: int = 4
) -> Pipeline:
    """Fine-tune a whole RGB network on HHA images."""
    network = fine_tuned_cnn(backbone, size, epochs=epochs)[0].set_params(tune__augment=Augment(degrees=0, colour=0))
    return fuse_with_rgb(make_modality_pipeline("depth", network), modalities, backbone, size)


@method(
    "dcnn",
    family="rgbd",
    cite="song2019",
    fidelity="adapted",
    deviations=(
        "The layers follow the authors' network files, at half their width, with batch normalisation, a smaller "
        "fourth convolution and no hidden layer.",
        "The images have 119 pixels a side, and the patches are sampled at random, not on a grid.",
        "The RGB network stays frozen, and the two classifiers' probabilities are multiplied.",
    ),
    needs=("weights", "depth"),
    control="rgbd-concat",
)
def dcnn(
    backbone: str = "resnet18",
    size: int = 224,
    modalities: tuple[str, ...] = MODALITIES,
    side: int = 119,
    width: int = 32,
    patches: bool = True,
    epochs: int = 12,
) -> Pipeline:
    """Train a shallow network on HHA from scratch: first on patches with their scene's label, then on whole images."""
    network = Network(ShallowNetwork(width, patches), [Pixels(side)], Trainer(epochs, 3e-3, patience=epochs))
    return fuse_with_rgb(make_modality_pipeline("depth", network), modalities, backbone, size)


@method(
    "ss-cnn",
    family="rgbd",
    cite="liao2016",
    fidelity="adapted",
    deviations=(
        "Built from the survey's description; the paper could not be checked.",
        "The shallow network of dcnn, on images of 83 pixels a side, replaces the paper's, and has no pre-training.",
        "The segmentation targets are model-labelled, on 7 × 7 cells, by SigLIP instead of the dataset's masks; "
        "semantic_backbone='segmenter:OWNER/NAME' selects a segmentation model. Prediction needs neither.",
    ),
    needs=("weights", "depth"),
    control="rgbd-concat",
)
def ss_cnn(
    semantic_backbone: str = "siglip",
    size: int = 224,
    modalities: tuple[str, ...] = MODALITIES,
    side: int = 83,
    width: int = 32,
    segmentation: float = 1.0,
    epochs: int = 16,
) -> Pipeline:
    """Stack colour and depth at the input, and regularise the classification layers with a segmentation branch."""
    streams = [make_modality_pipeline(modality, Pixels(side)) for modality in validate_modalities(modalities)]
    teacher = SemanticInput(semantic_backbone, max(1, size // 32), size=size) if segmentation else None
    head = ShallowNetwork(width, segmentation=segmentation)
    return make_pipeline(Network(head, streams, Trainer(epochs, 3e-3, patience=epochs), teacher=teacher))


@method(
    "trecgnet",
    family="rgbd",
    cite="du2019",
    fidelity="adapted",
    deviations=(
        "The shared encoder is one layer on the frozen backbone, where the authors' code trains the whole backbone.",
        "The decoder predicts the other modality's features and an image of 28 pixels a side. The authors' code "
        "decodes a full-size image, and extracts its features.",
        "Both directions train together, and translated images are not added to the training set.",
    ),
    needs=("weights", "depth"),
    control="rgbd-concat",
)
def trecgnet(
    backbone: str = "resnet18",
    size: int = 224,
    modalities: tuple[str, ...] = MODALITIES,
    width: int = 512,
    translation: float = 1.0,
    epochs: int = 8,
) -> Pipeline:
    """Train each modality's encoder to classify and to translate to the other, also on unlabelled pairs (label "")."""
    target_modalities = [MODALITIES[modality == "rgb"] for modality in validate_modalities(modalities)]
    targets = [
        stream
        for modality in target_modalities
        for stream in (
            *build_modality_streams([modality], backbone, size),
            make_modality_pipeline(modality, Pixels(28)),
        )
    ]
    head, streams = (
        Translation(len(target_modalities), width, translation),
        build_modality_streams(modalities, backbone, size),
    )
    return make_pipeline(Network(head, streams, Trainer(epochs, 3e-3), teacher=Together(targets)))


@method(
    "co-training",
    family="rgbd",
    cite="cheng2016",
    fidelity="adapted",
    deviations=(
        "Built from the survey's description; the paper could not be checked.",
        "Linear probes on frozen features replace the networks, and there is no pre-training stage.",
        "Given a fully labelled set it hides half of the labels, whereas its control uses all of them.",
    ),
    needs=("weights", "depth"),
    control="rgbd-concat",
)
def co_training(
    backbone: str = "resnet18", size: int = 224, modalities: tuple[str, ...] = MODALITIES, rounds: int = 5
) -> Pipeline:
    """Let each modality's classifier pseudo-label pairs for the other, drawn from every kind of scene in a class."""
    return make_pipeline(
        CoTraining(
            [build_stage_features(modality, backbone, size) for modality in validate_modalities(modalities)], rounds
        )
    )


@method(
    "msmm",
    family="rgbd",
    cite="song2017msmm",
    fidelity="adapted",
    deviations=(
        "Built from the survey's description; the paper's criterion could not be checked.",
        "SigLIP replaces the Places network; scene_backbone= accepts a Places network. There is no depth network "
        "among them.",
        "The SVM uses class weights, and every selected layer has the same weight.",
    ),
    needs=("weights", "depth"),
    control="rgbd-concat",
)
def msmm(
    backbone: str = "resnet18",
    scene_backbone: str = "siglip",
    size: int = 224,
    modalities: tuple[str, ...] = MODALITIES,
    count: int = 2,
    redundancy: float = 0.5,
) -> Pipeline:
    """From several networks' layers on each modality, concatenate a few with low error and low redundancy."""

    def build_layer_selection(modality: str) -> Pipeline:
        candidates = {
            f"{source} {layer}": build_global_feature(name, size, layer)
            for source, name in {"object": backbone, "scene": scene_backbone}.items()
            for layer in (*list_top_stages(3)[:2], "embedding")
        }
        return make_modality_pipeline(modality, ChosenBranches(candidates, count, redundancy))

    return make_pipeline(
        Join({modality: build_layer_selection(modality) for modality in validate_modalities(modalities)}), LinearSVM()
    )


@method(
    "macaff",
    family="rgbd",
    cite="wang2016",
    fidelity="adapted",
    deviations=(
        "Built from the survey's description; the paper's equations could not be checked.",
        "The regions are the feature-map positions of the frozen backbone's second stage from the top, not proposals.",
        "The exclusive lasso groups each dimension's weights across all classes, and the global features are in the "
        "same regression.",
        "At the weight that suits NYUD2's training images, the group lasso shrinks the Gaussians' weights but sets "
        "none to zero.",
    ),
    needs=("weights", "depth"),
    control="rgbd-concat",
)
def macaff(
    backbone: str = "resnet18",
    size: int = 224,
    modalities: tuple[str, ...] = MODALITIES,
    dimensions: int = 64,
    components: int = 16,
    sparsity: float = 2.0,
    exclusion: float = 1.0,
) -> Pipeline:
    """Fisher-encode colour, HHA and normals; shrink uninformative Gaussians by a group lasso; keep every modality."""

    def build_view(modality: str, encoding: str) -> Pipeline:
        cells = ConvCells(backbone, (size,), "stage:-2"), LocalPCA(dimensions, samples=16_000)
        local = make_pipeline(*cells, FisherVector(components, samples=16_000))
        return make_modality_pipeline(
            modality, Join({"local": local, "global": build_global_feature(backbone, size)}), encoding=encoding
        )

    encodings = {"rgb": ["rgb"], "depth": ["hha", "normals"]}
    views = {
        name: build_view(modality, name) for modality in validate_modalities(modalities) for name in encodings[modality]
    }
    return make_pipeline(Join(views), ModalityAware(len(views), components, dimensions, sparsity, exclusion))


@method(
    "cbcl",
    family="rgbd",
    cite="ayub2020",
    fidelity="adapted",
    deviations=(
        "The distance, the depth weight and the vote follow the authors' code.",
        "A centroid is its members' mean throughout, where that code compares with their sum until the end.",
        "The networks are frozen, and the threshold and the number of voting centroids are chosen on held-out "
        "training images.",
    ),
    needs=("weights", "depth"),
    control="rgbd-concat",
)
def cbcl(backbone: str = "resnet18", size: int = 224, modalities: tuple[str, ...] = MODALITIES) -> Pipeline:
    """Cluster each class's pairs of colour and depth features online, and let the nearest centroid pairs vote."""
    features = {
        modality: build_stage_features(modality, backbone, size) for modality in validate_modalities(modalities)
    }
    return make_pipeline(Join(features), CentroidVote(len(features)))
