"""Features of several layers (the survey's 3.2.4).

Each `@method` function builds one method's pipeline, and its `deviations` list the differences from the cited source. A
control is a baseline method that others are compared with. The survey is Zeng et al. (2021). A `Network` trains a head,
its added layers, on the outputs of streams, which are feature-extraction steps. `ConvCells` gives one local descriptor
for each feature-map position. A global feature is one vector for the whole image. `Join` concatenates its branches'
features. `Fuse` combines several classifiers' probabilities.
"""

from sklearn.pipeline import Pipeline

from scene_lib.augmentation import WithCrops
from scene_lib.classifiers import LinearSVM, LogisticRegression
from scene_lib.compose import Fuse, Join, Merge, make_pipeline
from scene_lib.encoders.fisher import FisherVector
from scene_lib.encoders.normalise import LocalNormalise, Normalise
from scene_lib.encoders.pca import LocalPCA
from scene_lib.encoders.sparse.llc import LocalLinearCodes
from scene_lib.features.backbone import ConvCells
from scene_lib.methods.probes import build_global_feature
from scene_lib.methods.registry import method
from scene_lib.networks.fusion import StageClassifiers
from scene_lib.networks.head import Softmax
from scene_lib.networks.maps import Maps
from scene_lib.networks.network import Network
from scene_lib.regions.pooling import ClusteredRegions
from scene_lib.regions.proposals import SelectiveSearch
from scene_lib.runtime.errors import InputError
from scene_lib.selection import ChosenBlocks
from scene_lib.semantic.dictionaries import ClassWords
from scene_lib.training import Trainer


def list_top_stages(count: int) -> list[str]:
    """Name the spatial means of a backbone's top stages.

    Parameters
    ----------
    count : int
        The number of stages, at least 1.

    Returns
    -------
    list of str
        Layer names, lowest stage first: "mean:stage:-2" and "mean:stage:-1" for a `count` of 2.
    """
    if not isinstance(count, int) or count < 1:
        raise InputError(f"stages must be a positive integer, not {count!r}.")
    return [f"mean:stage:{index}" for index in range(-count, 0)]


@method(
    "dag-cnn",
    family="multi-layer",
    cite="yang2015",
    deviations=(
        "The paper's off-the-shelf variant: nothing is fine-tuned.",
        "The candidates are ResNet-18's stem and eight blocks, where the published figures use VGG-19's layers.",
        "Layers are chosen by held-out cross-entropy. The paper's own criterion could not be checked.",
    ),
    needs=("weights",),
    control="imagenet-cnn",
)
def dag_cnn(backbone: str = "resnet18", size: int = 224, blocks: str | tuple[int, ...] = "greedy") -> Pipeline:
    """Pool and normalise the layers selected on held-out training data, and sum their scores in one softmax."""
    return make_pipeline(ChosenBlocks(backbone, size, blocks), LogisticRegression())


@method(
    "g-ms2f",
    family="multi-layer",
    cite="tang2017",
    fidelity="adapted",
    deviations=(
        "ResNet-18's last three stages, where the paper cuts GoogLeNet at its auxiliary classifiers.",
        "The backbone is frozen, and each stage's classifier is that of imagenet-cnn. tune=True trains backbone and "
        "classifiers together, as the paper does.",
        "Each test image is evaluated once, not as ten crops.",
    ),
    needs=("weights",),
    control="imagenet-cnn",
)
def g_ms2f(
    backbone: str = "resnet18", size: int = 224, fusion: str = "scores", rule: str = "product", tune: bool = False
) -> Pipeline:
    """Give each of three stages a classifier, and multiply their probabilities.

    `fusion` is "scores" or "features". The `rule` is "product" or "sum" or, for features, "join".
    """
    if fusion not in ("scores", "features") or (tune and fusion != "scores"):
        raise InputError(f"fusion must be 'scores' or, without tune, 'features', not {fusion!r}.")
    if tune:
        return make_pipeline(
            Network(StageClassifiers(rule), [Maps(backbone, (size,), list_top_stages(3))], Trainer(rate=0.01), tune)
        )
    stages = {layer: build_global_feature(backbone, size, layer) for layer in list_top_stages(3)}
    if fusion == "scores":
        return make_pipeline(
            Fuse({name: make_pipeline(feature, LogisticRegression()) for name, feature in stages.items()}, rule)
        )
    return make_pipeline(Join(stages) if rule == "join" else Merge(stages, rule), Normalise(), LogisticRegression())


@method(
    "ftotlm",
    family="multi-layer",
    cite="liu2019",
    fidelity="adapted",
    deviations=(
        "Built from the abstract and the survey; the paper could not be checked.",
        "Each stage's mean is scaled to unit length before concatenation.",
        "The backbone is frozen; tune=True fine-tunes it.",
    ),
    needs=("weights",),
    control="imagenet-cnn",
)
def ftotlm(backbone: str = "resnet18", size: int = 224, stages: int = 4, tune: bool = False) -> Pipeline:
    """Concatenate the pooled outputs of every residual stage, and train a softmax classifier on them."""
    if tune:
        return make_pipeline(
            Network(Softmax(), [Maps(backbone, (size,), list_top_stages(stages))], Trainer(rate=0.01), tune)
        )
    features = {layer: build_global_feature(backbone, size, layer) for layer in list_top_stages(stages)}
    return make_pipeline(Join(features), LogisticRegression())


@method(
    "ftotlm-aug",
    family="multi-layer",
    cite="liu2019",
    fidelity="adapted",
    deviations=(
        "The deviations of ftotlm apply.",
        "The paper's windows and filter could not be checked. Here an image gives four windows of 70% of its width "
        "and height, and a window is kept if ftotlm predicts the image's class for it.",
    ),
    needs=("weights",),
    control="imagenet-cnn",
)
def ftotlm_aug(
    backbone: str = "resnet18",
    size: int = 224,
    window: float = 0.7,
    count: int = 2,
    filtered: bool = True,
    tune: bool = False,
) -> Pipeline:
    """Train ftotlm on sliding-window crops too, keeping those that are classified as their image's class."""
    return make_pipeline(WithCrops(ftotlm(backbone, size, tune=tune), window, count, filtered))


@method(
    "hybrid-cnn",
    family="multi-layer",
    cite="xie2017hybrid",
    fidelity="adapted",
    deviations=(
        "Built from the survey's description; the paper's equations could not be checked.",
        "One network, where the published figures use an ImageNet and a Places one.",
        "The 32 largest proposals are pooled from one feature map, and their clusters are used both to learn the "
        "dictionaries and as the input to coding.",
        "The Fisher vector is of one scale, after PCA.",
    ),
    needs=("weights",),
    control="imagenet-cnn",
)
def hybrid_cnn(
    backbone: str = "resnet18", size: int = 224, dimensions: int = 128, atoms: int = 512, components: int = 64
) -> Pipeline:
    """Code proposal clusters on shared and per-class dictionaries; add a conv Fisher vector and the top layer."""
    dictionaries = Join({"mixed": LocalLinearCodes(atoms, levels=2), "specific": ClassWords(atoms, levels=2)})
    regions = ClusteredRegions(SelectiveSearch(32), backbone, 2 * size)
    views = {
        "mid-level": make_pipeline(regions, LocalNormalise(), LocalPCA(dimensions), dictionaries, Normalise()),
        "fisher": make_pipeline(ConvCells(backbone, (2 * size,)), LocalPCA(dimensions), FisherVector(components)),
        "top": build_global_feature(backbone, size),
    }
    return make_pipeline(Join(views), LinearSVM())
