"""Handcrafted descriptors other than GIST and SIFT (the survey's Appendix A).

Each `@method` function builds one method's pipeline, and its `deviations` list the differences from the cited source.
The survey is Zeng et al. (2021).
"""

from sklearn.pipeline import Pipeline

from scene_lib.classifiers import KernelSVM
from scene_lib.classifiers.neighbours import NearestNeighbour
from scene_lib.compose import make_pipeline
from scene_lib.encoders.bag_of_words import BagOfWords
from scene_lib.encoders.normalise import Normalise
from scene_lib.encoders.pact import SpatialPACT
from scene_lib.features.centrist import Centrist
from scene_lib.features.hog import HOG
from scene_lib.features.lbp import LBP
from scene_lib.features.otc import OTC
from scene_lib.features.tiny_image import TinyImage
from scene_lib.methods.registry import method


@method(
    "tiny-image",
    family="handcrafted",
    cite="torralba2008",
    fidelity="adapted",
    deviations=(
        "16 × 16 pixels, where the paper uses 32 × 32 (size=32). Only its abstract was checked.",
        "The single nearest training image determines the class; in the paper, many neighbours among 79 million vote "
        "through WordNet.",
        "Thumbnails are compared directly, without the paper's warps and shifts.",
    ),
)
def tiny_image(size: int = 16) -> Pipeline:
    """Resize the image to a thumbnail of zero mean and unit norm, and take the nearest training image's class."""
    return make_pipeline(TinyImage(size), NearestNeighbour())


@method(
    "hog",
    family="handcrafted",
    cite="dalal2005",
    fidelity="adapted",
    deviations=(
        "The descriptor was checked against scikit-image, not against the paper, which detects people.",
        "The window is the whole image, resized to a square, and its cells are larger than the paper's 8 pixels.",
        "Gradients are those of the grey image, not of the colour channel with the largest gradient, and no Gaussian "
        "window weights a block's pixels.",
        "The SVM has an RBF kernel, where the paper's default is linear.",
    ),
)
def hog(size: int = 256, cell: int = 32) -> Pipeline:
    """Histogram gradient orientations in a grid of cells, and normalise each overlapping block's contrast."""
    return make_pipeline(HOG(size, cell), KernelSVM("rbf"))


@method(
    "lbp",
    family="handcrafted",
    cite="ojala2002",
    fidelity="adapted",
    deviations=(
        "The patterns were checked against scikit-image, not against the paper, which classifies textures.",
        "Eight points on every circle, where the paper has 8, 16 and 24 at radii 1, 2 and 3.",
        "Patterns keep their orientation, since scenes are upright; rotation_invariant=True gives the paper's bins.",
        "Histograms are taken on a pyramid of the image resized to a square, and no contrast measure is appended.",
        "An RBF SVM classifies their square roots, where the paper compares histograms by log-likelihood.",
    ),
)
def lbp(
    size: int = 256, radii: tuple[int, ...] = (1, 2, 4), levels: int = 3, rotation_invariant: bool = False
) -> Pipeline:
    """Code each pixel by which points on a circle are at least as bright, and count uniform codes on a pyramid."""
    return make_pipeline(LBP(size, radii, levels, rotation_invariant), Normalise(power=0.5), KernelSVM("rbf"))


@method(
    "centrist",
    family="handcrafted",
    cite="wu2011",
    deviations=(
        "Checked against the paper's abstract, a summary of it and a third party's code, not against its text.",
        "The image is resized to a square, and halved between levels by averaging.",
        "Histograms are centred before PCA. The components, the mean and the standard deviation are each scaled to "
        "unit variance, a choice made on training images.",
    ),
)
def centrist(size: int = 256, levels: int = 3, components: int = 40) -> Pipeline:
    """Histogram the census transform in 31 overlapping blocks; apply PCA and append mean and standard deviation."""
    return make_pipeline(Centrist(size, levels), SpatialPACT(components), KernelSVM("rbf"))


@method(
    "otc",
    family="handcrafted",
    cite="margolin2014",
    deviations=(
        "Only the paper's abstract was checked: the patch size, the H-bin's value and the colour rule were not.",
        "A pixel is split linearly between the two nearest strips.",
        "The grid's step, the codebook's size and the square resize are chosen for speed, not taken from the paper.",
    ),
)
def otc(size: int = 256, step: int = 6, words: int = 400, levels: int = 3) -> Pipeline:
    """Describe patches by the gradients and curvatures of eight directional profiles; count words on a pyramid."""
    return make_pipeline(OTC(size, step=step), BagOfWords(words, levels), KernelSVM("intersection"))
