"""Spatially invariant features (the survey's 3.2.2).

Each `@method` function builds one method's pipeline, and its `deviations` list the differences from the cited source. A
control is a baseline method that others are compared with. The survey is Zeng et al. (2021). A `Network` trains a head,
its added layers, on the outputs of streams, which are feature-extraction steps. `ConvCells` gives one local descriptor
for each feature-map position. A global feature is one vector for the whole image. A Places network is one that was
trained on the Places scene dataset. `Join` concatenates its branches' features.
"""

from sklearn.pipeline import Pipeline

from scene_lib.augmentation import WithCrops
from scene_lib.classifiers import LinearSVM, LogisticRegression
from scene_lib.compose import Join, Merge, make_pipeline
from scene_lib.encoders.detectors import DetectorCodes
from scene_lib.encoders.fisher import FisherVector
from scene_lib.encoders.normalise import LocalNormalise, Normalise
from scene_lib.encoders.pca import LocalPCA
from scene_lib.encoders.pooling import Pool
from scene_lib.encoders.semantic import NaturalParameters, SharedCodebook
from scene_lib.encoders.spatial_fisher import CentredPyramid, ScaleBalancedFisher
from scene_lib.encoders.total_variation import DirectionalDistances
from scene_lib.encoders.vlad import VLAD
from scene_lib.features.backbone import ConvCells
from scene_lib.features.concepts import PatchScores
from scene_lib.features.patches import PatchFeatures, SideBySide
from scene_lib.methods.probes import build_global_feature
from scene_lib.methods.registry import method
from scene_lib.networks.encoding import NetVLAD
from scene_lib.networks.maps import Maps
from scene_lib.networks.network import Network
from scene_lib.patch_context import SceneField
from scene_lib.training import Trainer


@method(
    "fv-cnn",
    family="spatially-invariant",
    cite="cimpoi2015",
    fidelity="adapted",
    deviations=(
        "ResNet-18 by default, where the authors' code uses VGG-M or VGG-19.",
        "Three square sizes, where that code uses up to ten scales and keeps the aspect ratio.",
        "Descriptors are taken after the last ReLU, not before it; layer= selects another layer.",
        "PCA reduces the descriptors to 128 dimensions; that code uses none (dimensions=None).",
        "C is chosen on training data, where that code fixes it and rescales each class's scores.",
    ),
    needs=("weights",),
    control="imagenet-cnn",
)
def fv_cnn(
    backbone: str = "resnet18",
    components: int = 64,
    sizes: tuple[int, ...] = (224, 320, 448),
    dimensions: int | None = 128,
    layer: str = "map",
) -> Pipeline:
    """Treat each position of the last convolutional map, at several scales, as a descriptor, and Fisher-encode them."""
    pca = "passthrough" if dimensions is None else LocalPCA(dimensions)
    return make_pipeline(ConvCells(backbone, sizes, layer), pca, FisherVector(components), LinearSVM())


@method(
    "mop-cnn",
    family="spatially-invariant",
    cite="gong2014",
    fidelity="adapted",
    deviations=(
        "Patches of half and a quarter of the image's width are pooled from one feature map each, and are not "
        "enlarged to the network's input size; crops=True runs each through the network separately.",
        "PCA to 128 dimensions, not 500, and none after VLAD, which a linear classifier does not need.",
        "A patch is assigned only to its nearest centre.",
    ),
    needs=("weights",),
    control="imagenet-cnn",
)
def mop_cnn(
    backbone: str = "resnet18",
    size: int = 224,
    sizes: tuple[int, ...] = (320, 448),
    dimensions: int = 128,
    words: int = 100,
    crops: bool = False,
) -> Pipeline:
    """Pool patches at each of two finer scales by VLAD, and concatenate the whole image's feature."""
    levels = {"whole": build_global_feature(backbone, size)}
    for level, image_size in enumerate(sizes, 1):
        patches = PatchFeatures(backbone, (image_size,), image_size // 2**level, image_size // 8, crops)
        levels[f"level{level}"] = make_pipeline(patches, LocalPCA(dimensions), VLAD(words, intra=False))
    return make_pipeline(Join(levels), LinearSVM())


@method(
    "dsp",
    family="spatially-invariant",
    cite="gao2015",
    fidelity="adapted",
    deviations=(
        "ResNet-18 at 224, 320 and 448 pixels square, where the authors' code uses VGG at 224, 384 and 512.",
        "The matrix norm is the paper's spectral norm; that code defaults to the Frobenius norm.",
    ),
    needs=("weights",),
    control="imagenet-cnn",
)
def dsp(backbone: str = "resnet18", sizes: tuple[int, ...] = (224, 320, 448), components: int = 2) -> Pipeline:
    """Divide a map by its matrix norm, Fisher-encode six regions with a tiny mixture, and average over the scales."""
    scales = {
        f"size{size}": make_pipeline(
            ConvCells(backbone, (size,)), LocalNormalise("spectral"), CentredPyramid(components, samples=16_000)
        )
        for size in sizes
    }
    return make_pipeline(Merge(scales, "sum"), Normalise(), LinearSVM())


@method(
    "mpp-cnn",
    family="spatially-invariant",
    cite="yoo2015",
    fidelity="adapted",
    deviations=(
        "Three scales and 64 Gaussians, where the published vector has 256; sizes= and components= increase them.",
        "A ResNet's top layer is global average pooling, so its convolutional form averages windows of 4 × 4 "
        "positions.",
    ),
    needs=("weights",),
    control="imagenet-cnn",
)
def mpp_cnn(
    backbone: str = "resnet18",
    sizes: tuple[int, ...] = (224, 320, 448),
    patch_size: int = 128,
    dimensions: int = 128,
    components: int = 64,
    crops: bool = False,
) -> Pipeline:
    """Slide the top layer over a pyramid of scales, and average the scales' normalised Fisher vectors."""
    patches = PatchFeatures(backbone, sizes, patch_size, patch_size // 4, crops)
    return make_pipeline(patches, LocalPCA(dimensions), ScaleBalancedFisher(components), LinearSVM())


@method(
    "duca",
    family="spatially-invariant",
    cite="khan2016",
    fidelity="adapted",
    deviations=(
        "Built from the abstract and the survey; the paper could not be checked.",
        "The backbone's 1,000 ImageNet classifiers replace a codebook of 1,300 indoor object classes.",
        "The scenes' codewords are ridge-regression detectors of k-means clusters.",
        "An object's score is the square root of its probability.",
        "Patches are pooled from one feature map; crops=True runs each through the network separately.",
        "Training adds four crops of each image, with no rotated or mirrored copies. The classifier is that of "
        "imagenet-cnn.",
    ),
    needs=("weights",),
    control="imagenet-cnn",
)
def duca(
    backbone: str = "resnet18", size: int = 224, words: int = 128, codebooks: int = 3, crops: bool = False
) -> Pipeline:
    """Score mid-level patches against codebooks of scene parts and of objects, max-pool, and augment with crops."""
    grid = backbone, (size,), 3 * size // 7, size // 7, crops
    codes = {
        "scenes": make_pipeline(PatchFeatures(*grid), DetectorCodes(words, codebooks), Pool("max"), Normalise()),
        "objects": make_pipeline(PatchScores(*grid), NaturalParameters("root"), Pool("max"), Normalise()),
    }
    classifier = LogisticRegression(C=(0.1, 0.3, 1, 3, 10))
    return make_pipeline(WithCrops(make_pipeline(Join(codes), classifier), filtered=False))


@method(
    "d3",
    family="spatially-invariant",
    cite="wu2016",
    fidelity="adapted",
    deviations=(
        "PCA to 128 dimensions and no spatial pyramid, so the vector has a thirty-second of the published length.",
    ),
    needs=("weights",),
    control="imagenet-cnn",
)
def d3(backbone: str = "resnet18", size: int = 448, dimensions: int = 128, components: int = 64) -> Pipeline:
    """Measure directional distances between the image's descriptors and each word's, and append a Fisher vector."""
    encoders = {"distances": DirectionalDistances(2 * components), "fisher": FisherVector(components)}
    return make_pipeline(
        ConvCells(backbone, (size,)), LocalNormalise(), LocalPCA(dimensions), Join(encoders), LinearSVM()
    )


@method(
    "emfs",
    family="spatially-invariant",
    cite="song2017",
    fidelity="adapted",
    deviations=(
        "Built from the abstract and the survey; the paper's equations could not be checked.",
        "MobileNetV3 replaces the Places network; second_backbone= accepts a Places network.",
        "Patches are pooled from one feature map; crops=True runs each through the network separately.",
        "The patch classifiers are linear. The random field uses the Hellinger distance, and has no entropy term.",
        "Logistic regression on the pooled log-probabilities, with no kernel embedding.",
    ),
    needs=("weights",),
    control="imagenet-cnn",
)
def emfs(
    backbone: str = "resnet18",
    second_backbone: str = "mobilenetv3_small_100",
    sizes: tuple[int, ...] = (224, 448),
    patch_size: int = 128,
    context: tuple[float, ...] = (1.0, 1.0, 1.0),
    crops: bool = False,
) -> Pipeline:
    """Predict scene probabilities for each patch, smooth them over space, scale and features, and pool them."""
    sources = [PatchFeatures(name, sizes, patch_size, patch_size // 4, crops) for name in (backbone, second_backbone)]
    return make_pipeline(SideBySide(sources), SceneField(context), LogisticRegression())


@method(
    "llc-sse",
    family="spatially-invariant",
    cite="jiang2019",
    fidelity="adapted",
    deviations=(
        "Built from the abstract; neither the paper nor its match to the survey's row could be checked.",
        "SigLIP, prompted with 96 scene names, replaces the Places365 network; scene_backbone= accepts a Places "
        "network.",
        "Nine patches, pooled from one feature map; crops=True runs each through the network separately.",
        "Concepts are chosen by their F statistic, and a code keeps a patch's five most probable concepts.",
    ),
    needs=("weights",),
    control="imagenet-cnn",
)
def llc_sse(
    backbone: str = "resnet18",
    scene_backbone: str = "siglip",
    size: int = 224,
    concepts: int = 256,
    crops: bool = False,
) -> Pipeline:
    """Select a task-specific codebook from object and scene concepts, and fuse its codes with the original ones."""
    sources = [PatchScores(name, (size,), size // 2, size // 4, crops) for name in (backbone, scene_backbone)]
    return make_pipeline(SideBySide(sources), SharedCodebook(concepts), LinearSVM())


@method(
    "netvlad",
    family="spatially-invariant",
    cite="arandjelovic2016",
    fidelity="adapted",
    deviations=(
        "Trained with a softmax on scene labels, where the paper ranks photographs of places.",
        "PCA to 128 dimensions comes before the layer, not after it.",
        "The backbone is frozen; tune=True fine-tunes it.",
    ),
    needs=("weights",),
    control="imagenet-cnn",
)
def netvlad(
    backbone: str = "resnet18",
    size: int = 448,
    dimensions: int = 128,
    words: int = 64,
    epochs: int = 6,
    tune: bool = False,
) -> Pipeline:
    """Make VLAD's assignment soft, and learn the assignment and the centres by back-propagation."""
    trainer = Trainer(epochs, 3e-3, mixed=False)
    return make_pipeline(Network(NetVLAD(words, dimensions), [Maps(backbone, (size,))], trainer, tune))
