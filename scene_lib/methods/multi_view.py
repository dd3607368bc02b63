"""Several networks, or several views of the image (the survey's 3.2.5).

Each `@method` function builds one method's pipeline, and its `deviations` list the differences from the cited source. A
control is a baseline method that others are compared with. The survey is Zeng et al. (2021). A `Network` trains a head,
its added layers, on the outputs of streams, which are feature-extraction steps. A teacher is a frozen step whose
outputs are used only in the training loss. A global feature is one vector for the whole image. A Places network is one
that was trained on the Places scene dataset. `Join` concatenates its branches' features. `Fuse` combines several
classifiers' probabilities.
"""

from sklearn.pipeline import Pipeline

from scene_lib.classifiers import LinearSVM, LogisticRegression
from scene_lib.compose import Fuse, Join, make_pipeline
from scene_lib.encoders.fisher import FisherVector
from scene_lib.encoders.normalise import LocalNormalise, Normalise
from scene_lib.encoders.pca import LocalPCA
from scene_lib.encoders.pooling import Pool
from scene_lib.encoders.sparse.scspm import SparseCodes
from scene_lib.features.patches import PatchFeatures
from scene_lib.methods.probes import build_global_feature
from scene_lib.methods.registry import method
from scene_lib.networks.convolution import KnowledgeGuided
from scene_lib.networks.fusion import GatedStreams
from scene_lib.networks.local_supervision import LocalSupervision, SupervisedCells
from scene_lib.networks.maps import Maps
from scene_lib.networks.network import Network
from scene_lib.networks.specialists import SpecialistTree
from scene_lib.training import Trainer


@method(
    "multi-cnn-pyramid",
    family="multi-view",
    cite="koskela2014",
    fidelity="adapted",
    deviations=(
        "Neither the paper nor its match to the survey's row could be checked.",
        "Two architectures, ResNet-18 and MobileNetV3, represent the paper's several networks.",
        "The quadrants are pooled from one feature map of the enlarged image; crops=True runs each through the "
        "network separately.",
    ),
    needs=("weights",),
    control="imagenet-cnn",
)
def multi_cnn_pyramid(
    backbone: str = "resnet18", second_backbone: str = "mobilenetv3_small_100", size: int = 224, crops: bool = False
) -> Pipeline:
    """Describe the whole image and its quadrants with each of several networks, and fuse the networks' scores."""

    def build_pyramid(backbone_name: str) -> Pipeline:
        quadrants = make_pipeline(
            PatchFeatures(backbone_name, (2 * size,), size, size, crops), Pool("mean"), Normalise()
        )
        return make_pipeline(
            Join({"whole": build_global_feature(backbone_name, size), "quadrants": quadrants}), LinearSVM()
        )

    networks = {"first": build_pyramid(backbone), "second": build_pyramid(second_backbone)}
    return make_pipeline(Fuse(networks, "product", dict.fromkeys(networks, 0.5)))


@method(
    "scale-specific",
    family="multi-view",
    cite="herranz2016",
    fidelity="adapted",
    deviations=(
        "SigLIP replaces the Places network; scene_backbone= accepts a Places network.",
        "One scale for each network, and no PCA; scene_scales= and object_scales= add more.",
        "Object patches are pooled from one feature map; crops=True runs each through the network separately.",
        "The classifier is that of imagenet-cnn.",
    ),
    needs=("weights",),
    control="imagenet-cnn",
)
def scale_specific(
    backbone: str = "resnet18",
    scene_backbone: str = "siglip",
    size: int = 224,
    scene_scales: tuple[float, ...] = (1,),
    object_scales: tuple[float, ...] = (2,),
    crops: bool = False,
) -> Pipeline:
    """Give coarse scales to a scene-centric network and fine patches to an object-centric one; max-pool each scale."""

    def build_pooled_patches(backbone_name: str, scale: float, crops: bool) -> Pipeline:
        patches = PatchFeatures(backbone_name, (round(scale * size),), size, size // 2, crops)
        return make_pipeline(patches, Pool("max"), Normalise())

    scenes = {f"scene{scale:g}": build_pooled_patches(scene_backbone, scale, True) for scale in scene_scales}
    objects = {f"object{scale:g}": build_pooled_patches(backbone, scale, crops) for scale in object_scales}
    return make_pipeline(Join(scenes | objects), LogisticRegression())


@method(
    "mr-cnn",
    family="multi-view",
    cite="wang2017",
    fidelity="adapted",
    deviations=(
        "The same backbone at 224 and 320 pixels, where the authors' fine network is deeper and takes 336.",
        "Each resolution trains one added layer on frozen maps; tune=True also fine-tunes the backbone.",
        "The knowledge network is the backbone's own ImageNet classifier, so it adds less than a second network "
        "would; knowledge_backbone= accepts another, such as a Places network.",
        "Soft labels only: the paper's other remedy, merging confusable classes, is meant for hundreds of classes.",
    ),
    needs=("weights",),
    control="imagenet-cnn",
)
def mr_cnn(
    backbone: str = "resnet18",
    knowledge_backbone: str = "resnet18",
    sizes: tuple[int, ...] = (224, 320),
    width: int = 512,
    epochs: int = 8,
    tune: bool = False,
) -> Pipeline:
    """Train a network at each resolution, guided by a knowledge network's soft labels, and average them."""

    def build_network(size: int, seed: int) -> Network:
        teacher = Maps(knowledge_backbone, sizes[:1], ("logits",))
        return Network(KnowledgeGuided(width), [Maps(backbone, (size,))], Trainer(epochs, 3e-3), tune, teacher, seed)

    return make_pipeline(
        Fuse({f"size{size}": build_network(size, 100 * index) for index, size in enumerate(sizes)}, "sum")
    )


@method(
    "fosnet",
    family="multi-view",
    cite="seong2020",
    fidelity="adapted",
    deviations=(
        "Built from the abstract; the paper's equations could not be checked.",
        "SigLIP's patch tokens replace the map of a Places network; scene_backbone= accepts a Places network.",
        "Both streams are frozen, so the coherence loss trains only the gate and classifier; tune=True fine-tunes the "
        "streams.",
    ),
    needs=("weights",),
    control="imagenet-cnn",
)
def fosnet(
    backbone: str = "resnet18",
    scene_backbone: str = "siglip",
    size: int = 224,
    coherence: float = 1.0,
    epochs: int = 8,
    tune: bool = False,
) -> Pipeline:
    """Gate a scene stream's feature map by an object stream, and train adjacent positions to agree on the class."""
    streams = [Maps(scene_backbone, (size,)), Maps(backbone, (size,), ("embedding",))]
    return make_pipeline(Network(GatedStreams(coherence), streams, Trainer(epochs), tune))


@method(
    "alternating-specialists",
    family="multi-view",
    cite="kim2018",
    fidelity="adapted",
    deviations=(
        "Built from the abstract and an excerpt; the paper's equations could not be checked.",
        "A specialist is one layer and a classifier on the shared, frozen map.",
        "The tree has a fixed depth. Clusters are found before each level is trained, and their centres route images.",
    ),
    needs=("weights",),
    control="imagenet-cnn",
)
def alternating_specialists(
    backbone: str = "resnet18", size: int = 224, depth: int = 2, width: int = 256, epochs: int = 6
) -> Pipeline:
    """Softly cluster images into a tree of specialists, whose levels alternate ordered and orderless pooling."""
    return make_pipeline(Network(SpecialistTree(depth, width), [Maps(backbone, (size,))], Trainer(epochs, 3e-3)))


@method(
    "ls-dhm",
    family="multi-view",
    cite="guo2017lsdhm",
    fidelity="adapted",
    deviations=(
        "Built from the abstract and a summary; the paper could not be checked.",
        "The auxiliary loss trains one layer added to the frozen middle map; tune=True also fine-tunes the backbone, "
        "but the global feature still comes from the frozen backbone.",
        "The encoding is that of fcv.",
    ),
    needs=("weights",),
    control="imagenet-cnn",
)
def ls_dhm(
    backbone: str = "resnet18",
    size: int = 224,
    layer: str = "stage:-2",
    dimensions: int = 80,
    components: int = 64,
    epochs: int = 4,
    tune: bool = False,
) -> Pipeline:
    """Train a middle layer with an auxiliary loss, Fisher-encode its map, and concatenate the top-layer feature."""
    network = Network(LocalSupervision(), [Maps(backbone, (size,), (layer, "embedding"))], Trainer(epochs), tune)
    local = make_pipeline(
        SupervisedCells(network),
        LocalNormalise("max"),
        LocalPCA(dimensions, samples=16_000),
        FisherVector(components, samples=32_000),
    )
    return make_pipeline(Join({"local": local, "global": build_global_feature(backbone, size)}), LinearSVM())


@method(
    "sparse-multi-view",
    family="multi-view",
    cite="nascimento2017",
    fidelity="adapted",
    deviations=(
        "Built from the abstract; neither the paper nor its match to the survey's row could be checked.",
        "SigLIP replaces the Places network; scene_backbone= accepts a Places network.",
        "Patches are pooled from one feature map, reduced by PCA, and coded by the lasso on their own network's "
        "dictionary.",
    ),
    needs=("weights",),
    control="imagenet-cnn",
)
def sparse_multi_view(
    backbone: str = "resnet18",
    scene_backbone: str = "siglip",
    size: int = 224,
    dimensions: int = 128,
    atoms: int = 256,
    crops: bool = False,
) -> Pipeline:
    """Sparse-code patches of two scales on scene and object dictionaries, max-pool, and append the global feature."""
    views = {"whole": build_global_feature(scene_backbone, size)}
    for name, backbone_name, image_size in ("scene", scene_backbone, size), ("object", backbone, 2 * size):
        for divisor in 2, 4:
            views[f"{name}{divisor}"] = make_pipeline(
                PatchFeatures(backbone_name, (image_size,), image_size // divisor, image_size // divisor // 2, crops),
                LocalPCA(dimensions, samples=16_000),
                LocalNormalise(),
                SparseCodes(atoms, levels=1, samples=16_000, rounds=16),
            )
    # The four codes together have the same weight as the global feature.
    return make_pipeline(Join(views, {name: 0.5 for name in views if name != "whole"}), LinearSVM())
