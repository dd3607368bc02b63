"""Smooth, fast and deep variants of sparse coding (Guo's review, 2.2.4).

Each `@method` function builds one method's pipeline, and its `deviations` list the differences from the cited source.
The review is in Guo's thesis (2017).
"""

from sklearn.pipeline import Pipeline

from scene_lib.classifiers import LinearSVM
from scene_lib.compose import make_pipeline
from scene_lib.encoders.pca import LocalPCA
from scene_lib.encoders.sparse.deep import DeepCodes
from scene_lib.encoders.sparse.hierarchical import CodeVariances, VarianceCodes
from scene_lib.encoders.sparse.predictive import PredictedCodes
from scene_lib.encoders.sparse.smooth import SmoothCodes
from scene_lib.encoders.super_vector import SuperVector
from scene_lib.features.pixel_patches import PixelPatches
from scene_lib.features.sift import DenseSIFT
from scene_lib.methods.registry import method


@method(
    "super-vector",
    family="sparse-coding",
    cite="zhou2010",
    deviations=(
        "Built from the review's description; the paper could not be checked.",
        "Each descriptor is assigned only to its nearest word, and the codebook is small, to keep the vector short.",
        "The SIFT of scspm, reduced by PCA, in the eight regions of ifv. Each region is scaled to unit length.",
    ),
)
def super_vector(size: int = 256, step: int = 8, words: int = 128, dimensions: int = 64) -> Pipeline:
    """For each word, keep its descriptors' mean residual and a constant, times the square root of its frequency."""
    pca = LocalPCA(dimensions, samples=16_000)
    return make_pipeline(DenseSIFT(size, step=step), pca, SuperVector(words), LinearSVM())


@method(
    "smooth-sc",
    family="sparse-coding",
    cite="balasubramanian2013",
    fidelity="adapted",
    deviations=(
        "Only the paper's abstract, and another implementation's notes on its coding and dictionary steps, were "
        "checked.",
        "A descriptor's neighbours come from its own image, so that no code depends on other images.",
        "The SIFT of scspm is reduced by PCA, and each descriptor and its smoothed mean are scaled to unit length.",
        "A code has at most 8 non-zeros, even if its L1 budget allows more.",
        "The atoms are learned online, from codes that are rescaled by the one factor that fits best.",
        "The penalty on coherent atoms is weak, since a strong one lowered accuracy in cross-validation.",
    ),
)
def smooth_sc(
    size: int = 256, step: int = 8, atoms: int = 1024, dimensions: int = 64, bandwidth: float = 0.7, rounds: int = 16
) -> Pipeline:
    """Average each descriptor with similar ones, and keep that mean's largest correlations with the atoms."""
    pca = LocalPCA(dimensions, samples=16_000)
    return make_pipeline(DenseSIFT(size, step=step), pca, SmoothCodes(atoms, bandwidth, rounds=rounds), LinearSVM())


@method(
    "predictive-sc",
    family="sparse-coding",
    cite="kavukcuoglu2010",
    fidelity="adapted",
    deviations=(
        "Checked against the paper's abstract and the first author's Torch package, unsup, not the paper's text.",
        "The dictionary is learned first and the predictor after it, so codes are not regularised towards the "
        "predictions. The package updates both at each step.",
        "The nonlinearity is a soft threshold, which gives exact zeros; the package has tanh(u) and u - tanh(u).",
        "The descriptors, pooling and classifier are those of scspm; the package's demonstration codes pixels.",
    ),
)
def predictive_sc(
    size: int = 256, step: int = 8, atoms: int = 1024, penalty: float = 0.15, rounds: int = 16
) -> Pipeline:
    """Train one feed-forward layer to predict the lasso's codes, and pool its predictions instead of the codes."""
    return make_pipeline(DenseSIFT(size, step=step), PredictedCodes(atoms, penalty, rounds=rounds), LinearSVM())


@method(
    "hierarchical-sc",
    family="sparse-coding",
    cite="yu2011",
    fidelity="adapted",
    deviations=(
        "Only the paper's abstract and a summary were checked, not its objective or its sizes.",
        "The layers are learned and solved one after the other. In the paper they are optimised together, so the "
        "second also influences the first layer's codes.",
        "Both are solved approximately: the first by 4 steps of FISTA, the second by 6 steps on a region's 8 nearest "
        "atoms.",
        "Grey patches of the image resized to a square. Patches and regions are normalised for contrast.",
    ),
)
def hierarchical_sc(size: int = 256, patch: int = 5, filters: int = 16, atoms: int = 1024, rounds: int = 8) -> Pipeline:
    """Sparse-code tiny patches of pixels, then code each region by the pattern of variances in its patches' codes."""
    layers = CodeVariances(filters), VarianceCodes(atoms, rounds=rounds)
    return make_pipeline(PixelPatches(size, patch), *layers, LinearSVM())


@method(
    "deep-sc",
    family="sparse-coding",
    cite="he2014",
    fidelity="adapted",
    deviations=(
        "Only the paper's abstract and the start of its introduction were checked, not its loss or its sizes.",
        "Two layers over the SIFT of scspm; layers= adds more. All are learned from 100 training images.",
        "Pooled codes are scaled to unit length, and so are their embeddings after centring.",
        "The penalty is 0.25, as in scspm, to save time; 0.2 scored a little higher in cross-validation.",
    ),
)
def deep_sc(
    size: int = 256, step: int = 8, atoms: int = 1024, dimensions: int = 64, layers: int = 2, rounds: int = 16
) -> Pipeline:
    """Pool adjacent sparse codes, embed them so that neighbours stay close, re-code, and concatenate the layers."""
    return make_pipeline(DenseSIFT(size, step=step), DeepCodes(atoms, layers, dimensions, rounds=rounds), LinearSVM())
