"""Codebooks over dense SIFT (the survey's Appendix A). By default, all of them use the same descriptors.

Each `@method` function builds one method's pipeline, and its `deviations` list the differences from the cited source.
The survey is Zeng et al. (2021).
"""

from sklearn.pipeline import Pipeline

from scene_lib.classifiers import KernelSVM, LinearSVM
from scene_lib.compose import make_pipeline
from scene_lib.encoders.bag_of_words import BagOfWords
from scene_lib.encoders.pca import LocalPCA
from scene_lib.encoders.regions import Grids
from scene_lib.encoders.spatial_fisher import SpatialFisherVector
from scene_lib.encoders.topics import Topics
from scene_lib.encoders.vlad import VLAD
from scene_lib.features.sift import DenseSIFT
from scene_lib.methods.registry import method


@method(
    "bovw",
    family="handcrafted",
    cite="csurka2004",
    fidelity="adapted",
    deviations=(
        "SIFT on a dense grid of the image resized to a square, where the paper describes affine-invariant patches.",
        "The SVM has a chi-squared kernel. Only the paper's abstract was checked, not its kernel or codebook size.",
    ),
)
def bovw(size: int = 256, step: int = 4, words: int = 400) -> Pipeline:
    """Assign each SIFT descriptor to its nearest k-means centre, and classify the histogram of visual words."""
    return make_pipeline(DenseSIFT(size, step=step), BagOfWords(words), KernelSVM("chi2"))


@method(
    "spm",
    family="handcrafted",
    cite="lazebnik2006",
    fidelity="faithful",
    deviations=(
        "Checked against copies of the authors' code for SIFT and the pyramid, not against the paper's text.",
        "The image is resized to a square, where that code keeps the aspect ratio.",
        "Patches are 4 pixels apart and there are 400 visual words; step=8 and words=200 are the paper's usual "
        "setting.",
        "Gradients are central differences, where that code uses derivatives of a Gaussian.",
        "A gradient is split linearly between two directions, as in Lowe's SIFT; that code uses a cosine's 9th power.",
        "Low-contrast descriptors are clipped like the others, and cells extend two pixels beyond their patch.",
        "C is chosen on training data.",
    ),
)
def spm(size: int = 256, step: int = 4, words: int = 400, levels: int = 3) -> Pipeline:
    """Count visual words on a pyramid, weight finer levels more, and compare images by histogram intersection."""
    return make_pipeline(DenseSIFT(size, step=step), BagOfWords(words, levels), KernelSVM("intersection"))


@method(
    "hik-codebook",
    family="handcrafted",
    cite="wu2009",
    fidelity="adapted",
    deviations=(
        "Built from the paper's abstract. The descriptor, pyramid and classifier are those of spm, so that only the "
        "codebook differs.",
        "Kernel k-means starts from Euclidean k-means, on entries quantised to 64 levels.",
        "The paper's second kind of word, a one-class SVM for each cluster, is not implemented.",
    ),
)
def hik_codebook(size: int = 256, step: int = 4, words: int = 400, levels: int = 3) -> Pipeline:
    """Treat SIFT descriptors as histograms: learn and assign visual words with the intersection kernel."""
    encoder = BagOfWords(words, levels, metric="intersection", rounds=10)
    return make_pipeline(DenseSIFT(size, step=step), encoder, KernelSVM("intersection"))


@method(
    "lda-topics",
    family="handcrafted",
    cite="feifei2005",
    fidelity="adapted",
    deviations=(
        "One fixed prior on topic proportions serves all classes, and a chi-squared SVM classifies the proportions. "
        "The paper learns each class's distribution of themes; only its abstract was checked.",
        "Words come from SIFT patches of one size, in the image resized to a square.",
    ),
)
def lda_topics(size: int = 256, step: int = 4, words: int = 400, topics: int = 40) -> Pipeline:
    """Model an image's visual words as a mixture of unsupervised topics, and classify the topic proportions."""
    return make_pipeline(DenseSIFT(size, step=step), BagOfWords(words, counts=True), Topics(topics), KernelSVM("chi2"))


@method(
    "vlad",
    family="handcrafted",
    cite="jegou2010",
    fidelity="adapted",
    deviations=(
        "The encoding was checked against VLFeat, not against the paper, which is about retrieval.",
        "Dense SIFT of the image resized to a square, and a linear SVM, with no compression of the vector.",
        "The signed square root and the normalisation of each word's block come from later work.",
    ),
)
def vlad(size: int = 256, step: int = 4, words: int = 128) -> Pipeline:
    """For each visual word, sum the residuals of its descriptors, and normalise each sum to the same length."""
    return make_pipeline(DenseSIFT(size, step=step), VLAD(words), LinearSVM())


@method(
    "ifv",
    family="handcrafted",
    cite="perronnin2010",
    deviations=(
        "The encoding was checked against VLFeat and scikit-image; the paper could not be checked.",
        "64 Gaussians and one scale, where VLFeat's experiments use 256 and seven or more.",
        "Only grey SIFT is used, on the image resized to a square.",
    ),
)
def ifv(
    size: int = 256,
    components: int = 64,
    dimensions: int = 64,
    step: int = 4,
    scales: int = 1,
    grids: Grids = ((1, 1), (3, 1), (2, 2)),
) -> Pipeline:
    """Fisher-encode PCA-reduced SIFT in each of eight regions, with a signed square root and L2 normalisation."""
    sift = DenseSIFT(size, step=step, scales=scales)
    return make_pipeline(sift, LocalPCA(dimensions), SpatialFisherVector(components, grids), LinearSVM())
