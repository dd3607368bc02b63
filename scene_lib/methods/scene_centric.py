"""Global features of networks that were trained on scenes (the survey's 3.2.1).

Each `@method` function builds one method's pipeline, and its `deviations` list the differences from the cited source.
The survey is Zeng et al. (2021).
"""

from sklearn.pipeline import Pipeline

from scene_lib.methods.global_features import imagenet_cnn
from scene_lib.methods.registry import method


@method(
    "places205-cnn",
    family="global",
    cite="zhou2014",
    fidelity="adapted",
    deviations=(
        "No result is recorded: the weights were not obtainable, and their download URLs are untested.",
        "Wang et al.'s Places205-VGGNet-16, where Zhou et al. trained an AlexNet; the mean pixel of Places205 is "
        "subtracted, not its mean image.",
        "The input and the classifier are those of imagenet-cnn, so that only the network differs.",
    ),
    needs=("weights", "places-weights"),
)
def places205_cnn(backbone: str = "places205-vgg16", size: int = 224) -> Pipeline:
    """Classify the top-layer feature of a frozen network that was trained on the 205 scene classes of Places."""
    return imagenet_cnn(backbone, size)


@method(
    "places365-cnn",
    family="global",
    cite="zhou2018",
    fidelity="adapted",
    deviations=(
        "No result is recorded: the weights were not obtainable, and their download URLs are untested.",
        "The authors' ResNet-18 by default, where the published figures use VGGNet.",
        "The input and the classifier are those of imagenet-cnn, so that only the weights differ.",
    ),
    needs=("weights", "places-weights"),
)
def places365_cnn(backbone: str = "places365-resnet18", size: int = 224) -> Pipeline:
    """Classify the top-layer feature of a frozen network that was trained on the 365 scene classes of Places."""
    return imagenet_cnn(backbone, size)
