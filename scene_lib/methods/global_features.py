"""Global CNN features (the survey's 3.1 and 3.2.1).

Each `@method` function builds one method's pipeline, and its `deviations` list the differences from the cited source. A
control is a baseline method that others are compared with. The survey is Zeng et al. (2021). A `Network` trains a head,
its added layers, on the outputs of streams, which are feature-extraction steps.
"""

from sklearn.pipeline import Pipeline

from scene_lib.classifiers import LinearSVM, LogisticRegression
from scene_lib.compose import make_pipeline
from scene_lib.encoders.normalise import Normalise
from scene_lib.encoders.pca import LocalPCA
from scene_lib.encoders.shareable import ShareableFilters
from scene_lib.encoders.sparse.llc import LocalLinearCodes
from scene_lib.features.activeness import ActiveFeatures
from scene_lib.features.backbone import GlobalFeature
from scene_lib.features.contours import LineDrawings
from scene_lib.features.pixel_patches import PixelPatches
from scene_lib.methods.registry import method
from scene_lib.networks.fine_tuning import FineTuning
from scene_lib.networks.head import Softmax
from scene_lib.networks.maps import Maps
from scene_lib.networks.network import Network
from scene_lib.runtime.errors import InputError
from scene_lib.training import Trainer


@method(
    "imagenet-cnn",
    family="global",
    cite="krizhevsky2012",
    deviations=(
        "ResNet-18 by default, where the published figures use AlexNet.",
        "The whole image is resized to a square, not cropped, and the feature is scaled to unit length.",
        "The layer and classifier behind the published figures could not be checked.",
    ),
    needs=("weights",),
)
def imagenet_cnn(backbone: str = "resnet18", size: int = 224) -> Pipeline:
    """Classify the top-layer feature of a frozen object-centric network with logistic regression."""
    return make_pipeline(GlobalFeature(backbone, size=size), Normalise(), LogisticRegression())


@method(
    "fine-tuned-cnn",
    family="global",
    cite="zeng2021",
    deviations=(
        "The survey describes the practice, not one paper's settings.",
        "The new classifier is trained on frozen features first, and batch normalisation keeps its statistics.",
        "Four epochs, to suit a CPU; epochs= selects longer training.",
    ),
    needs=("weights",),
    control="imagenet-cnn",
)
def fine_tuned_cnn(
    backbone: str = "resnet18",
    size: int = 224,
    strategy: str = "layer-wise",
    epochs: int = 4,
    rate: float = 1e-3,
) -> Pipeline:
    """Replace the classifier, then train the whole network on cropped, flipped, rotated and colour-jittered images.

    The `strategy` is "layer-wise" (lower stages have smaller learning rates), "gradual" (stages are unfrozen from the
    top) or "frozen" (only the classifier is trained).
    """
    trainer = Trainer(epochs, rate)
    strategies: dict[str, FineTuning | bool] = {
        "layer-wise": FineTuning(trainer=trainer),
        "gradual": FineTuning(falloff=1.0, gradual=True, trainer=trainer),
        "frozen": False,
    }
    if strategy not in strategies:
        raise InputError(f"The strategy must be one of {', '.join(strategies)}, not {strategy!r}.")
    return make_pipeline(Network(Softmax(), [Maps(backbone, (size,))], Trainer(rate=0.01), strategies[strategy]))


@method(
    "interactive",
    family="global",
    cite="xie2016",
    fidelity="adapted",
    deviations=(
        "Built from the abstract and a summary; the paper's equations could not be checked.",
        "A residual block counts as one layer, whose neurons receive 3 × 3 positions of the block below.",
        "ResNet-18's last five blocks on a square image, where the published figures use VGG-19.",
        "The classifier is that of imagenet-cnn.",
    ),
    needs=("weights",),
    control="imagenet-cnn",
)
def interactive(backbone: str = "resnet18", size: int = 224, blocks: int = 5, source: str = "next") -> Pipeline:
    """Weight low layers' features by the activeness back-propagated from an unsupervised score, and pool them."""
    return make_pipeline(ActiveFeatures(backbone, size, blocks, source), LogisticRegression())


@method(
    "contour-cnn",
    family="global",
    cite="rezanejad2019",
    fidelity="adapted",
    deviations=(
        "Built from the abstract and the survey; the paper could not be checked.",
        "Canny's edges replace artists' drawings and a learned edge detector.",
        "Salience is computed at each point of the medial axis and smoothed along the contour, with no branches "
        "traced. Taper symmetry is left out.",
        "The network is frozen, and the classifier is that of imagenet-cnn.",
    ),
    needs=("weights",),
    control="imagenet-cnn",
)
def contour_cnn(backbone: str = "resnet18", size: int = 224, weighted: bool = True) -> Pipeline:
    """Run the network on a line drawing whose channels contain the contours, their symmetry and their separation."""
    return make_pipeline(
        LineDrawings(size, weighted=weighted), GlobalFeature(backbone, size=size), Normalise(), LogisticRegression()
    )


@method(
    "dsfl",
    family="global",
    cite="zuo2014",
    fidelity="adapted",
    deviations=(
        "Built from the survey's description; the paper could not be checked.",
        "128 filters on grey patches of one scale, 8 pixels apart, learned from 15,000 patches.",
        "The filters have a fixed length, and are trained by Adam.",
        "The codes, pooling and classifier are those of llc.",
    ),
    control="llc",
)
def dsfl(size: int = 256, dimensions: int = 64, filters: int = 128, atoms: int = 1024, rounds: int = 4) -> Pipeline:
    """Learn discriminative filters on raw patches, shared between classes, and encode their responses."""
    return make_pipeline(
        PixelPatches(size, patch=16, step=8),
        LocalPCA(dimensions, whiten=True),
        ShareableFilters(filters, rounds=rounds),
        LocalLinearCodes(atoms),
        LinearSVM(),
    )
