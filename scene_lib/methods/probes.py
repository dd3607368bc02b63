"""The global feature of a network, alone or joined with a method.

The global feature is one vector for the whole image, from a frozen network. A linear probe is logistic regression on
it. `Join` concatenates its branches' features, and `Fuse` combines their class probabilities.
"""

from scene_lib.classifiers import LinearSVM, LogisticRegression
from scene_lib.compose import Fuse, Join, ScenePipeline, make_pipeline
from scene_lib.encoders.normalise import Normalise
from scene_lib.features.backbone import GlobalFeature
from scene_lib.features.segmentation import SegmenterFeature
from scene_lib.features.weights.checkpoints import SEGMENTER_PREFIX, is_detector
from scene_lib.features.weights.preprocessing import get_preprocessing
from scene_lib.regions.detections import DetectorFeature


def build_global_feature(backbone: str, size: int | None = None, layer: str = "embedding") -> ScenePipeline:
    """Build a pipeline for one layer of a frozen network, spatially averaged and L2-normalised.

    A detector or a segmentation model gives its own global feature, at its own input size.

    Parameters
    ----------
    backbone : str
        The network's name.
    size : int, optional
        Input height and width, in pixels. The default is the backbone's.
    layer : str, default="embedding"
        The layer's name.

    Returns
    -------
    ScenePipeline
        Transforms images to `(images, dim)`.
    """
    if is_detector(backbone):
        return make_pipeline(DetectorFeature(backbone), Normalise())
    if backbone.startswith(SEGMENTER_PREFIX):
        return make_pipeline(SegmenterFeature(backbone), Normalise())
    size = get_preprocessing(backbone).size if size is None else size
    return make_pipeline(GlobalFeature(backbone, (layer,), size), Normalise())


def join_global(model: ScenePipeline, backbone: str) -> ScenePipeline:
    """Combine a method with the global feature, with equal weights.

    If the method ends in a linear classifier, the two L2-normalised vectors are concatenated. Otherwise its
    probabilities are multiplied by those of a linear probe on the global feature.

    Parameters
    ----------
    model : ScenePipeline
        The unfitted method.
    backbone : str
        The network that gives the global feature.

    Returns
    -------
    ScenePipeline
        The combined, unfitted model.
    """
    *steps, final_step = (step for _, step in model.steps)
    if isinstance(final_step, LinearSVM | LogisticRegression):
        return make_pipeline(
            Join({"method": make_pipeline(*steps, Normalise()), "global": build_global_feature(backbone)}), final_step
        )
    probe = make_pipeline(*(step for _, step in build_global_feature(backbone).steps), LogisticRegression())
    return make_pipeline(Fuse({"method": model, "global": probe}, "product", {"method": 0.5, "global": 0.5}))
