"""Networks with layers that were designed for scenes (the survey's 3.1.3).

Each `@method` function builds one method's pipeline, and its `deviations` list the differences from the cited source. A
control is a baseline method that others are compared with. The survey is Zeng et al. (2021). A `Network` trains a head,
its added layers, on the outputs of streams, which are feature-extraction steps.
"""

from sklearn.pipeline import Pipeline

from scene_lib.compose import make_pipeline
from scene_lib.methods.registry import method
from scene_lib.networks.convolution import AddedConv, ReversalInvariantConv
from scene_lib.networks.dictionary import DictionaryLayers
from scene_lib.networks.maps import Maps
from scene_lib.networks.network import Network
from scene_lib.networks.recurrent import FourSequences, HierarchicalLSTM
from scene_lib.networks.unstructured import Unstructured
from scene_lib.training import Trainer


@method(
    "gap-cnn",
    family="global",
    cite="zhou2016",
    fidelity="adapted",
    deviations=(
        "The layers are those of the authors' VGG model, on ResNet-18, which ends in global pooling already.",
        "They are trained on the target set's frozen maps, not on a large dataset; tune=True also fine-tunes the "
        "backbone.",
    ),
    needs=("weights",),
    control="imagenet-cnn",
)
def gap_cnn(
    backbone: str = "resnet18", size: int = 224, width: int = 1024, epochs: int = 8, tune: bool = False
) -> Pipeline:
    """Add a convolution, average its map and classify, so that each class has an activation map."""
    return make_pipeline(Network(AddedConv(width), [Maps(backbone, (size,))], Trainer(epochs), tune))


@method(
    "ri-conv",
    family="global",
    cite="xie2017",
    fidelity="adapted",
    deviations=(
        "Built from the abstract; the paper's equations could not be checked.",
        "One reversal-invariant layer is added, where the paper trains a whole network of them from scratch.",
        "The standard backbone below it is made symmetric by also running it on the mirror image.",
        "The backbone is frozen; tune=True fine-tunes it.",
    ),
    needs=("weights",),
    control="imagenet-cnn",
)
def ri_conv(
    backbone: str = "resnet18", size: int = 224, width: int = 256, epochs: int = 8, tune: bool = False
) -> Pipeline:
    """Convolve with each filter and its mirror image and keep the larger response, for invariance to reflection."""
    maps = Maps(backbone, (size,), mirror=True)
    return make_pipeline(Network(ReversalInvariantConv(width), [maps], Trainer(epochs), tune))


@method(
    "s2ica",
    family="global",
    cite="hayat2016",
    fidelity="adapted",
    deviations=(
        "Built from the abstract and the survey; the paper could not be checked.",
        "Blocks are swapped in the last feature map, before one new layer, and not inside the backbone.",
        "Patches are windows of one feature map for each of two scales, not crops run through the network separately.",
        "One network and its own softmax, where the published feature has the length of two networks' outputs.",
        "The backbone is frozen; tune=True fine-tunes it.",
    ),
    needs=("weights",),
    control="imagenet-cnn",
)
def s2ica(
    backbone: str = "resnet18",
    sizes: tuple[int, ...] = (224, 320),
    width: int = 512,
    epochs: int = 8,
    tune: bool = False,
) -> Pipeline:
    """Train on patches whose blocks are swapped at random, and max-pool the patches of an image pyramid."""
    return make_pipeline(Network(Unstructured(width), [Maps(backbone, sizes)], Trainer(epochs, 3e-3), tune))


@method(
    "cfa",
    family="global",
    cite="sun2019",
    fidelity="adapted",
    deviations=(
        "Built from the survey's description; the paper could not be checked.",
        "The sequences run by rows and by columns, both ways. Each LSTM has one layer, whose outputs are averaged.",
        "The backbone is frozen; tune=True fine-tunes it.",
    ),
    needs=("weights",),
    control="imagenet-cnn",
)
def cfa(
    backbone: str = "resnet18", size: int = 224, hidden: int = 128, epochs: int = 8, tune: bool = False
) -> Pipeline:
    """Run LSTMs over the last convolutional map as four directed sequences, and concatenate their outputs."""
    return make_pipeline(Network(FourSequences(hidden), [Maps(backbone, (size,))], Trainer(epochs), tune))


@method(
    "c-hlstm",
    family="global",
    cite="zuo2016",
    fidelity="adapted",
    deviations=(
        "Built from the abstract and the survey; the paper's equations could not be checked.",
        "The feature map is reduced to 96 channels and average-pooled to each grid.",
        "Each scale's states are averaged and go to a linear layer, not to fully connected layers.",
        "The backbone is frozen; tune=True fine-tunes it.",
    ),
    needs=("weights",),
    control="imagenet-cnn",
)
def c_hlstm(
    backbone: str = "resnet18",
    size: int = 224,
    grids: tuple[int, ...] = (2, 3, 6),
    hidden: int = 96,
    epochs: int = 8,
    tune: bool = False,
) -> Pipeline:
    """Sweep two-dimensional LSTMs from the four corners of the map at several scales, coarse ones feeding fine ones."""
    return make_pipeline(
        Network(HierarchicalLSTM(grids, hidden), [Maps(backbone, (size,))], Trainer(epochs, 3e-3), tune)
    )


@method(
    "dl-cnn",
    family="global",
    cite="liu2018",
    fidelity="adapted",
    deviations=(
        "Built from the abstract and the survey; the paper's equations could not be checked.",
        "The layers are textbook approximate message passing, on the averaged map.",
        "The paper's constraint that mixes Mahalanobis and Euclidean distances is left out.",
        "The backbone is frozen; tune=True fine-tunes it.",
    ),
    needs=("weights",),
    control="imagenet-cnn",
)
def dl_cnn(
    backbone: str = "resnet18", size: int = 224, atoms: int = 512, epochs: int = 16, tune: bool = False
) -> Pipeline:
    """Replace the fully connected layers by unrolled sparse coding, and learn its dictionaries by back-propagation."""
    maps = Maps(backbone, (size,), ("mean:map",))
    return make_pipeline(Network(DictionaryLayers(atoms), [maps], Trainer(epochs), tune))
