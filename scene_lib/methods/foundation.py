"""Foundation models, which came after the survey.

Each `@method` function builds one method's pipeline, and its `deviations` list the differences from the cited source. A
control is a baseline method that others are compared with. The survey is Zeng et al. (2021).
"""

from sklearn.pipeline import Pipeline

from scene_lib.classifiers import LogisticRegression
from scene_lib.classifiers.zero_shot import PROMPTS, ZeroShot
from scene_lib.compose import make_pipeline
from scene_lib.encoders.normalise import Normalise
from scene_lib.features.backbone import GlobalFeature
from scene_lib.methods.registry import method
from scene_lib.stacking import Stack


@method(
    "dinov2-probe",
    family="foundation",
    cite="oquab2023",
    fidelity="faithful",
    deviations=(
        "This is the authors' one-block variant; their search also tries the class tokens of four blocks.",
        "The whole image is resized to a square, not cropped, and each token is scaled to unit length.",
        "The probe is fitted by L-BFGS with an L2 penalty, not by SGD on augmented crops.",
    ),
    needs=("weights",),
)
def dinov2_probe(backbone: str = "vit_small_patch14_dinov2", size: int = 224) -> Pipeline:
    """Concatenate frozen DINOv2's class token and mean patch token, and fit a linear softmax classifier."""
    return make_pipeline(
        GlobalFeature(backbone, ("class-token", "map"), size), Normalise(blocks=2), LogisticRegression()
    )


@method(
    "siglip-probe",
    family="foundation",
    cite="zhai2023",
    deviations=(
        "The probe is logistic regression on the unit-length embedding; the paper's own probes could not be checked.",
    ),
    needs=("weights",),
)
def siglip_probe(backbone: str = "siglip", size: int = 224) -> Pipeline:
    """Fit a linear softmax classifier to the image embedding of frozen SigLIP, which was trained on captions."""
    return make_pipeline(GlobalFeature(backbone, size=size), Normalise(), LogisticRegression())


@method(
    "siglip-zero-shot",
    family="foundation",
    cite="zhai2023",
    fidelity="faithful",
    deviations=(
        "Four prompts about scenes, where the authors' evaluator averages 81 that were written for objects.",
        "Probabilities are a softmax over the classes at SigLIP's own temperature, not a sigmoid for each.",
    ),
    needs=("weights",),
    control="siglip-probe",
)
def siglip_zero_shot(backbone: str = "siglip", size: int = 224, prompts: tuple[str, ...] = PROMPTS) -> Pipeline:
    """Put each class's name in a few prompts, and predict the class whose text embedding is closest to the image's."""
    return make_pipeline(ZeroShot(GlobalFeature(backbone, size=size), prompts))


@method(
    "scene-fusion",
    family="foundation",
    cite="kittler1998",
    fidelity="adapted",
    deviations=("This book's own recipe, not a published method. The citation is for its product rule.",),
    needs=("weights",),
    control="imagenet-cnn",
)
def scene_fusion(
    backbone: str = "siglip",
    second_backbone: str = "vit_small_patch14_dinov2",
    size: int = 224,
    prompts: tuple[str, ...] = PROMPTS,
) -> Pipeline:
    """Combine probes on two networks and a zero-shot classifier by a product rule, weighted on held-out images.

    If the class names are not meaningful, pass empty `prompts`.
    """
    layers = GlobalFeature(backbone, ("map", "stage:-2"), size)
    experts = {
        "embedding": siglip_probe(backbone, size),
        "patches": make_pipeline(layers, Normalise(blocks=2), LogisticRegression()),
        "second": dinov2_probe(second_backbone, size),
    }
    return make_pipeline(Stack(experts | ({"names": siglip_zero_shot(backbone, size, prompts)} if prompts else {})))
