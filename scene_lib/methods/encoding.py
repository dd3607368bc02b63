"""Encoding strategies: variations on the Fisher vector (the survey's 3.3.1).

Each `@method` function builds one method's pipeline, and its `deviations` list the differences from the cited source. A
control is a baseline method that others are compared with. The survey is Zeng et al. (2021). A `Network` trains a head,
its added layers, on the outputs of streams, which are feature-extraction steps. `ConvCells` gives one local descriptor
for each feature-map position. A Places network is one that was trained on the Places scene dataset.
"""

from sklearn.pipeline import Pipeline

from scene_lib.classifiers import LinearSVM
from scene_lib.compose import make_pipeline
from scene_lib.encoders.bag_of_words import BagOfWords
from scene_lib.encoders.correlated_topics import CorrelatedTopics
from scene_lib.encoders.factor_analysers import FactorScores
from scene_lib.encoders.fisher import FisherVector
from scene_lib.encoders.latent_mixture import LatentFisherVector
from scene_lib.encoders.normalise import LocalNormalise
from scene_lib.encoders.pca import LocalPCA
from scene_lib.encoders.semantic import VSAD, NaturalParameters
from scene_lib.encoders.sparse.fisher import SparseFisherVector
from scene_lib.features.backbone import ConvCells
from scene_lib.features.concepts import PatchScores
from scene_lib.features.patches import PatchFeatures, SideBySide
from scene_lib.methods.registry import method
from scene_lib.networks.encoding import FactorNetwork
from scene_lib.networks.maps import Maps
from scene_lib.networks.network import Network
from scene_lib.training import Trainer

IMAGE_SIZES = (224, 320, 448)


@method(
    "fcv",
    family="spatially-invariant",
    cite="guo2017lsdhm",
    fidelity="adapted",
    deviations=(
        "Built from the abstract and a summary; the paper could not be checked.",
        "ResNet-18's third stage, and 64 Gaussians where the published length implies 256.",
    ),
    needs=("weights",),
    control="imagenet-cnn",
)
def fcv(
    backbone: str = "resnet18", size: int = 224, layer: str = "stage:-2", dimensions: int = 80, components: int = 64
) -> Pipeline:
    """Divide each of a middle layer's local descriptors by its largest entry, and Fisher-encode them."""
    descriptors = ConvCells(backbone, (size,), layer)
    return make_pipeline(
        descriptors, LocalNormalise("max"), LocalPCA(dimensions), FisherVector(components), LinearSVM()
    )


@method(
    "sfv",
    family="spatially-invariant",
    cite="dixit2015",
    fidelity="adapted",
    deviations=(
        "Patches are pooled from one feature map for each scale, and are not enlarged; crops=True runs each through "
        "the network separately.",
        "One Fisher vector for all scales, on 128 dimensions, including the gradients with respect to the variances.",
    ),
    needs=("weights",),
    control="imagenet-cnn",
)
def sfv(
    backbone: str = "resnet18",
    sizes: tuple[int, ...] = IMAGE_SIZES,
    patch_size: int = 128,
    space: str = "log",
    dimensions: int = 128,
    components: int = 64,
    crops: bool = False,
) -> Pipeline:
    """Map each patch's object probabilities to their natural parameters, and Fisher-encode those."""
    scores = PatchScores(backbone, sizes, patch_size, patch_size // 4, crops)
    pca = LocalPCA(dimensions, samples=32_000)
    return make_pipeline(scores, NaturalParameters(space), pca, FisherVector(components), LinearSVM())


@method(
    "vsad",
    family="spatially-invariant",
    cite="wang2017vsad",
    fidelity="adapted",
    deviations=(
        "One ImageNet network replaces both PatchNets, which were trained on patches; scene_backbone= accepts a "
        "Places network.",
        "Patches are pooled from one feature map for each scale; crops=True runs each through the network separately.",
        "Concepts are chosen by their total probability, with no per-class selection.",
        "The soft weights and variances are as the paper describes them; the authors' code keeps a patch's top ten "
        "classes.",
    ),
    needs=("weights",),
    control="imagenet-cnn",
)
def vsad(
    backbone: str = "resnet18",
    scene_backbone: str = "resnet18",
    sizes: tuple[int, ...] = IMAGE_SIZES,
    patch_size: int = 128,
    dimensions: int = 100,
    concepts: int = 128,
    crops: bool = False,
) -> Pipeline:
    """Weight the residuals of patches' scene features by their object probabilities, not by mixture posteriors."""
    grid = sizes, patch_size, patch_size // 4, crops
    patches = SideBySide([PatchFeatures(scene_backbone, *grid), PatchScores(backbone, *grid)])
    return make_pipeline(patches, VSAD(concepts, dimensions), LinearSVM())


@method(
    "scfvc",
    family="spatially-invariant",
    cite="liu2014",
    fidelity="adapted",
    deviations=(
        "Patches are pooled from one feature map; crops=True runs each through the network separately.",
        "PCA to 256 dimensions and unit length, where the published vector has 2,000 for each atom.",
    ),
    needs=("weights",),
    control="imagenet-cnn",
)
def scfvc(
    backbone: str = "resnet18",
    size: int = 448,
    patch_size: int = 128,
    dimensions: int = 256,
    atoms: int = 100,
    crops: bool = False,
) -> Pipeline:
    """Sparse-code each patch, and sum the outer products of its code and its residual."""
    patches = PatchFeatures(backbone, (size,), patch_size, patch_size // 4, crops)
    return make_pipeline(patches, LocalPCA(dimensions), LocalNormalise(), SparseFisherVector(atoms), LinearSVM())


@method(
    "mfa-fs",
    family="spatially-invariant",
    cite="dixit2016",
    fidelity="adapted",
    deviations=(
        "Patches' top-layer features, pooled from one feature map for each scale, instead of their class scores.",
        "32 factor analysers of 8 factors on 128 dimensions, where the paper has 50 of 10 on 500.",
        "The Fisher scores are those of the means and the loadings, scaled by the noise and the mixture weights, with "
        "no PCA afterwards.",
    ),
    needs=("weights",),
    control="imagenet-cnn",
)
def mfa_fs(
    backbone: str = "resnet18",
    sizes: tuple[int, ...] = IMAGE_SIZES,
    patch_size: int = 128,
    dimensions: int = 128,
    components: int = 32,
    factors: int = 8,
    crops: bool = False,
) -> Pipeline:
    """Model patches by a mixture of low-dimensional subspaces, and describe an image by its Fisher scores."""
    patches = PatchFeatures(backbone, sizes, patch_size, patch_size // 4, crops)
    return make_pipeline(patches, LocalPCA(dimensions), FactorScores(components, factors), LinearSVM())


@method(
    "mfafvnet",
    family="spatially-invariant",
    cite="li2017",
    fidelity="adapted",
    deviations=(
        "The patches and the mixture's size are those of mfa-fs. Patches always come from one feature map for each "
        "scale.",
        "The layer keeps the mixture's own parameters, where the paper unties them and adds a penalty.",
        "The PCA and the backbone are frozen; tune=True also fine-tunes the backbone.",
    ),
    needs=("weights",),
    control="imagenet-cnn",
)
def mfafvnet(
    backbone: str = "resnet18",
    sizes: tuple[int, ...] = IMAGE_SIZES,
    patch_size: int = 128,
    dimensions: int = 128,
    components: int = 32,
    factors: int = 8,
    epochs: int = 4,
    tune: bool = False,
) -> Pipeline:
    """Implement mfa-fs as a layer, initialise it by EM, and train the mixture jointly with the classifier."""
    head = FactorNetwork(components, dimensions, [patch_size / size for size in sizes], factors=factors)
    return make_pipeline(Network(head, [Maps(backbone, sizes)], Trainer(epochs, mixed=False), tune))


@method(
    "latmog",
    family="spatially-invariant",
    cite="cinbis2016",
    fidelity="adapted",
    deviations=(
        "The descriptors are the feature-map positions of fv-cnn, where the published figure uses the features of "
        "proposed regions.",
        "The prior is fitted by gradient steps on 512 images, where the authors' code starts from matched moments.",
    ),
    needs=("weights",),
    control="imagenet-cnn",
)
def latmog(
    backbone: str = "resnet18", sizes: tuple[int, ...] = IMAGE_SIZES, dimensions: int = 128, components: int = 64
) -> Pipeline:
    """Treat each image's mixture parameters as latent, and take the gradient with respect to their prior."""
    encoder = LatentFisherVector(components, improved=False)
    return make_pipeline(ConvCells(backbone, sizes), LocalPCA(dimensions), encoder, LinearSVM())


@method(
    "ctv",
    family="spatially-invariant",
    cite="wei2017",
    fidelity="adapted",
    deviations=(
        "Built from the abstract and the survey; the paper's equations could not be checked.",
        "Only variational inference is used, where the paper also uses Gibbs sampling.",
        "The visual words are learned from an ImageNet network's feature maps; backbone= accepts a Places network.",
    ),
    needs=("weights",),
    control="imagenet-cnn",
)
def ctv(
    backbone: str = "resnet18",
    sizes: tuple[int, ...] = IMAGE_SIZES,
    dimensions: int = 128,
    words: int = 512,
    topics: int = 16,
) -> Pipeline:
    """Count deep visual words, model them by topics that may be correlated, and take that model's Fisher vector."""
    return make_pipeline(
        ConvCells(backbone, sizes),
        LocalPCA(dimensions),
        LocalNormalise(),
        BagOfWords(words, counts=True, rounds=10),
        CorrelatedTopics(topics),
        LinearSVM(),
    )
