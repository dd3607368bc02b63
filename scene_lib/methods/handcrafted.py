"""Handcrafted features (the survey's Appendix A).

Each `@method` function builds one method's pipeline, and its `deviations` list the differences from the cited source. A
control is a baseline method that others are compared with. The survey is Zeng et al. (2021). The slides are course
slides that extend Oliva and Torralba's experiment on "ot8", their eight outdoor classes. `Join` concatenates its
branches' features.
"""

from sklearn.pipeline import Pipeline

from scene_lib.classifiers import KernelSVM
from scene_lib.compose import Join, make_pipeline
from scene_lib.features.colour import ColourHistogram
from scene_lib.features.gist import Gist
from scene_lib.methods.registry import method


@method(
    "gist",
    family="handcrafted",
    cite="oliva2001",
    fidelity="faithful",
    deviations=(
        "Descriptor and classifier follow the authors' later code and its demo; the 2001 paper was not checked.",
        "Each response is computed from its filter's pass band, within 1.5% of the authors' code; "
        "exact=True matches it.",
        "The kernel's width and C are chosen on training data, where the demo fixes them.",
    ),
)
def gist(size: int = 256, blocks: int = 4, exact: bool = False) -> Pipeline:
    """Average the energy of 32 Gabor filters on a coarse grid, and classify with an RBF SVM."""
    return make_pipeline(Gist(size, blocks=blocks, exact=exact), KernelSVM("rbf"))


@method(
    "colour-histogram",
    family="handcrafted",
    cite="gistslides",
    fidelity="from-description",
    deviations=(
        "The slides give the bins and nothing else. Here they are equally wide, and each channel sums to one.",
        "Images are first resized to a square of 256 pixels, which is already the size of ot8's images.",
        "The kernel's width and C are chosen on training data; the slides do not give their values.",
    ),
)
def colour_histogram(bins: int = 10, space: str = "rgb", size: int = 256) -> Pipeline:
    """Count the pixels at each level of red, green and blue, and classify with an RBF SVM."""
    return make_pipeline(ColourHistogram(bins, space, size), KernelSVM("rbf"))


@method(
    "gist-colour",
    family="handcrafted",
    cite="gistslides",
    fidelity="from-description",
    deviations=(
        "The slides concatenate the two vectors and give the scale of neither. The histogram's weight here was chosen "
        "by cross-validation within the training images of ot8's first split.",
        "The deviations of gist and colour-histogram apply.",
    ),
    control="gist",
)
def gist_colour(weight: float = 0.5, bins: int = 10, space: str = "rgb", size: int = 256) -> Pipeline:
    """Concatenate GIST and the colour histogram, and classify with an RBF SVM."""
    features = Join({"gist": Gist(size), "colour": ColourHistogram(bins, space, size)}, weights={"colour": weight})
    return make_pipeline(features, KernelSVM("rbf"))
