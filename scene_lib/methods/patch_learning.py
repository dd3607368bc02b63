"""The evaluation pipeline of the unsupervised feature learners (Coates et al., 2011), and its two controls.

Each `@method` function builds one method's pipeline, and its `deviations` list the differences from the cited source. A
control is a baseline method that others are compared with.
"""

from sklearn.pipeline import Pipeline

from scene_lib.classifiers import LinearSVM
from scene_lib.compose import make_pipeline
from scene_lib.encoders.normalise import Normalise, Standardise
from scene_lib.encoders.pca import LocalWhitening
from scene_lib.encoders.pooling import PyramidMean
from scene_lib.features.pixel_patches import PixelPatches, WhitenedPixels
from scene_lib.methods.registry import method
from scene_lib.unsupervised.controls import ClusteredFilters, RandomFilters
from scene_lib.unsupervised.convolutional import Convolutional
from scene_lib.unsupervised.learner import Learner


def build_learner_pipeline(learner: Learner, size: int, scale: float = 1.0) -> Pipeline:
    """Build the pipeline in which an unsupervised learner is evaluated.

    It encodes whitened 8 × 8 patches, or a whitened image for a convolutional learner, averages the codes over a
    spatial pyramid, and fits a linear SVM.

    Parameters
    ----------
    learner : Learner
        The unfitted feature learner.
    size : int
        Height and width to which images are resized, in pixels.
    scale : float, default=1.0
        Approximate standard deviation of the learner's input, relative to the unit-variance noise of a Boltzmann
        machine's visible units.

    Returns
    -------
    Pipeline
        The unfitted model.
    """
    if isinstance(learner, Convolutional):
        return make_pipeline(WhitenedPixels(size, scale=scale), learner, *_build_classifier_steps())
    return make_pipeline(PixelPatches(size, 8, 4), LocalWhitening(1.0, scale), learner, *_build_classifier_steps())


def _build_classifier_steps() -> list[object]:
    return [PyramidMean(3), Normalise(0.5), Standardise(), Normalise(), LinearSVM()]


def get_learning_steps(model: Pipeline) -> Pipeline:
    """Return the feature-learning part of a pipeline.

    Parameters
    ----------
    model : Pipeline
        A pipeline that evaluates a feature learner with this module's classifier steps.

    Returns
    -------
    Pipeline
        The steps up to and including the learner. They are not copied.
    """
    return model[: -len(_build_classifier_steps())]


def split_units(units: int) -> tuple[int, int]:
    """Divide a feature dimension between a wide and a narrow layer.

    Parameters
    ----------
    units : int
        The total number of units.

    Returns
    -------
    tuple of (int, int)
        The wide and the narrow layer's widths, about 7/8 and 1/8 of `units`. They sum to `units`.
    """
    return units - units // 8, units // 8


@method("random-filters", family="control", cite="coates2011", deviations=("A control, not a published method.",))
def random_filters(size: int = 128, units: int = 256) -> Pipeline:
    """Rectify the responses of random filters to whitened patches."""
    return build_learner_pipeline(RandomFilters((units,), samples=2), size)


@method(
    "kmeans-patches",
    family="control",
    cite="coates2011",
    deviations=(
        "A control. It uses the rectified encoding of random-filters, not the paper's triangle encoding of distances.",
    ),
    control="random-filters",
)
def kmeans_patches(size: int = 128, units: int = 256, samples: int = 48_000) -> Pipeline:
    """Cluster whitened patches, and use the centres instead of random filters."""
    return build_learner_pipeline(ClusteredFilters((units,), epochs=15, samples=samples), size)
