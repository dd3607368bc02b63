"""Semantic features: objects, parts and discriminative regions (the survey's 3.2.3).

Each `@method` function builds one method's pipeline, and its `deviations` list the differences from the cited source. A
control is a baseline method that others are compared with. The survey is Zeng et al. (2021). A `Network` trains a head,
its added layers, on the outputs of streams, which are feature-extraction steps. A global feature is one vector for the
whole image. A Places network is one that was trained on the Places scene dataset. `Join` concatenates its branches'
features.
"""

import numpy as np
from sklearn.pipeline import Pipeline

from scene_lib.classifiers import LinearSVM
from scene_lib.compose import Join, make_pipeline
from scene_lib.encoders.normalise import LocalNormalise, Normalise
from scene_lib.encoders.pca import LocalPCA
from scene_lib.encoders.pooling import Pool, PyramidMax
from scene_lib.encoders.vlad import VLAD
from scene_lib.features.patches import PatchFeatures
from scene_lib.methods.probes import build_global_feature
from scene_lib.methods.registry import method
from scene_lib.networks.evidence import TopAndBottom
from scene_lib.networks.maps import Maps
from scene_lib.networks.network import Network
from scene_lib.regions.boxes import Grid
from scene_lib.regions.peaks import Peaks
from scene_lib.regions.pooling import RegionFeatures, RegionScores
from scene_lib.regions.proposals import SelectiveSearch
from scene_lib.runtime.errors import InputError
from scene_lib.semantic.dictionaries import LabelConsistentCodes
from scene_lib.semantic.meta_objects import MetaObjects
from scene_lib.semantic.mined_parts import MinedParts
from scene_lib.semantic.objectness import DiscriminativeObjects
from scene_lib.training import Trainer


@method(
    "object-bank",
    family="semantic",
    cite="li2010",
    fidelity="adapted",
    deviations=(
        "Built from the survey's description; the paper could not be checked.",
        "The bank is the backbone's 1,000 ImageNet classifiers on windows of its map, at three scales, instead of "
        "detectors on gradient features.",
        "A linear SVM classifies, without the paper's sparse penalties.",
    ),
    needs=("weights",),
    control="imagenet-cnn",
)
def object_bank(
    backbone: str = "resnet18", sizes: tuple[int, ...] = (224, 320, 448), patch_size: int = 96, levels: int = 3
) -> Pipeline:
    """Slide many object classifiers over the image at several scales, and max-pool each response map on a pyramid."""
    if patch_size > min(sizes):
        raise InputError(f"patch_size must be at most the smallest of sizes, {min(sizes)}, not {patch_size}.")
    scales = {
        f"size{size}": make_pipeline(
            RegionScores(Grid((patch_size / size,)), backbone, size, probabilities=False), PyramidMax(levels)
        )
        for size in sizes
    }
    return make_pipeline(Join(scales), LinearSVM())


@method(
    "bag-of-parts",
    family="semantic",
    cite="juneja2013",
    fidelity="adapted",
    deviations=(
        "Built from the survey's description; the paper could not be checked.",
        "A part is a window of the backbone's map at two scales, not a block of HOG cells.",
        "Seeds are random windows, not superpixels, and their detectors are retrained for three rounds.",
    ),
    needs=("weights",),
    control="imagenet-cnn",
)
def bag_of_parts(
    backbone: str = "resnet18",
    sizes: tuple[int, ...] = (320, 448),
    patch_size: int = 128,
    dimensions: int = 256,
    parts: int = 50,
) -> Pipeline:
    """Train part detectors from single patches by exemplar LDA, keep those of low class entropy, and max-pool them."""
    patches = PatchFeatures(backbone, sizes, patch_size, patch_size // 2)
    return make_pipeline(patches, LocalNormalise(), LocalPCA(dimensions), MinedParts(parts), PyramidMax(2), LinearSVM())


@method(
    "urdl",
    family="semantic",
    cite="liu2014urdl",
    fidelity="adapted",
    deviations=(
        "Built from the survey's description; the paper could not be checked.",
        "The 64 largest proposals are averaged on a pyramid of two levels in one feature map at 448 pixels, and "
        "reduced by PCA.",
        "Label consistency takes the form of LC-KSVD's. The dictionary is learned online, separately from the "
        "classifier.",
    ),
    needs=("weights",),
    control="imagenet-cnn",
)
def urdl(
    backbone: str = "resnet18",
    size: int = 448,
    regions: int = 64,
    dimensions: int = 256,
    atoms: int = 1024,
    consistency: float = 0.25,
) -> Pipeline:
    """Sparse-code the features of region proposals on a dictionary of class-specific atoms, and max-pool."""
    return make_pipeline(
        RegionFeatures(SelectiveSearch(regions), backbone, size, bins=(1, 2)),
        LocalPCA(dimensions, samples=16_000),
        LocalNormalise(),
        LabelConsistentCodes(atoms, consistency),
        LinearSVM(),
    )


@method(
    "metaobject-cnn",
    family="semantic",
    cite="wu2015",
    fidelity="adapted",
    deviations=(
        "Built from the survey's description; the paper's equations could not be checked.",
        "Selective search replaces MCG, and its 64 largest regions are pooled from one feature map at 448 pixels.",
        "One-class SVMs alone prune the regions, and k-means clusters them.",
        "A softmax layer on the frozen features learns the meta objects; the network is not fine-tuned on them.",
        "No global feature is concatenated; with_global=True adds one.",
    ),
    needs=("weights",),
    control="imagenet-cnn",
)
def metaobject_cnn(
    backbone: str = "resnet18",
    size: int = 448,
    regions: int = 64,
    dimensions: int = 128,
    words: int = 256,
    outliers: float = 0.15,
) -> Pipeline:
    """Prune each class's outlying proposals, cluster the rest into meta objects, and pool their soft assignments."""
    return make_pipeline(
        RegionFeatures(SelectiveSearch(regions), backbone, size),
        LocalNormalise(),
        LocalPCA(dimensions, samples=16_000),
        MetaObjects(words, outliers),
        PyramidMax(2),
        Normalise(),
        LinearSVM(),
    )


@method(
    "weldon",
    family="semantic",
    cite="durand2016",
    fidelity="adapted",
    deviations=(
        "The layers and pooling are those of the authors' ResNet code, where the paper uses VGG-16 at several scales.",
        "Its input size is 448 pixels, and its control's is 224.",
        "The backbone is frozen; tune=True fine-tunes it.",
    ),
    needs=("weights",),
    control="imagenet-cnn",
)
def weldon(
    backbone: str = "resnet18", size: int = 448, top: int = 40, bottom: int = 40, epochs: int = 8, tune: bool = False
) -> Pipeline:
    """Score every region for every class, and sum the scores of the highest- and lowest-scoring regions."""
    return make_pipeline(Network(TopAndBottom(top, bottom), [Maps(backbone, (size,))], Trainer(epochs, 0.01), tune))


@method(
    "adi-red",
    family="semantic",
    cite="zhao2018",
    fidelity="adapted",
    deviations=(
        "The map, thresholds, patch sizes and pooling follow the authors' code.",
        "SigLIP replaces the Places network; scene_backbone= accepts a Places network.",
        "The map is that of a probe fitted on the training images, not of a Places network.",
        "Patches are pooled from one feature map, peaks on its border count too, and the features are not rescaled to "
        "0…1.",
    ),
    needs=("weights",),
    control="imagenet-cnn",
)
def adi_red(
    backbone: str = "resnet18",
    scene_backbone: str = "siglip",
    size: int = 224,
    coarse: float = 0.59,
    fine: float = 0.39,
) -> Pipeline:
    """Crop patches of two sizes at an activation map's high peaks, max-pool each size and append the global feature."""

    def build_pooled_patches(backbone_name: str, image_size: int, width: float, threshold: float) -> Pipeline:
        peaks = Peaks(backbone, 2 * size, width=width, threshold=threshold)
        return make_pipeline(RegionFeatures(peaks, backbone_name, image_size), Pool("max"), Normalise())

    scales = {
        "whole": build_global_feature(scene_backbone, size),
        "coarse": build_pooled_patches(scene_backbone, size, 0.5, coarse),
        "fine": build_pooled_patches(backbone, 2 * size, 0.25, fine),
    }
    return make_pipeline(Join(scales), LinearSVM())


@method(
    "sdo",
    family="semantic",
    cite="cheng2018",
    fidelity="adapted",
    deviations=(
        "Built from the abstract and the survey; the paper's equations could not be checked.",
        "SigLIP replaces the Places network; scene_backbone= accepts a Places network.",
        "The nine scales are windows of one feature map, and share one codebook.",
    ),
    needs=("weights",),
    control="imagenet-cnn",
)
def sdo(
    backbone: str = "resnet18",
    scene_backbone: str = "siglip",
    size: int = 224,
    concepts: int = 300,
    dimensions: int = 64,
    words: int = 32,
) -> Pipeline:
    """Find the most discriminative objects, encode the patches that contain them, and concatenate the scene feature."""
    widths = tuple(np.linspace(0.25, 0.75, 9).tolist())
    objects = make_pipeline(
        RegionScores(Grid(widths), backbone, 2 * size),
        DiscriminativeObjects(concepts),
        LocalPCA(dimensions, samples=16_000),
        VLAD(words, samples=16_000),
    )
    return make_pipeline(Join({"objects": objects, "whole": build_global_feature(scene_backbone, size)}), LinearSVM())
