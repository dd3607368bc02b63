"""Indoor or outdoor: the methods of Ciubotariu et al. (2021), and the three that they cite. All accept any classes.

Each `@method` function builds one method's pipeline, and its `deviations` list the differences from the cited source. A
control is a baseline method that others are compared with. The slides are those of Ciubotariu et al. Cells are the
regions of a regular grid over the image. `Join` concatenates its branches' features.
"""

import math

from sklearn.pipeline import Pipeline

from scene_lib.classifiers import KernelSVM
from scene_lib.classifiers.centroids import CentroidVote
from scene_lib.classifiers.perceptron import Perceptron
from scene_lib.compose import Join, make_pipeline
from scene_lib.encoders.pooling import Vectorise
from scene_lib.features.cell_statistics import CellMeans, CellStatistics
from scene_lib.features.colour import ColourHistogram
from scene_lib.features.depth.grids import DepthGrid
from scene_lib.features.depth.pictures import DepthPictures
from scene_lib.features.dpt import DptFeature
from scene_lib.features.gist import Gist
from scene_lib.features.lbp import LBP
from scene_lib.methods.registry import method
from scene_lib.runtime.errors import InputError


def _compute_grid_size(cells: int) -> int:
    if not isinstance(cells, int) or cells < 1 or math.isqrt(cells) ** 2 != cells:
        raise InputError(f"cells must be a square number, such as 1, 4 or 16, not {cells!r}.")
    return math.isqrt(cells)


@method(
    "colour-texture-svm",
    family="indoor-outdoor",
    cite="cvetkovic2014",
    fidelity="adapted",
    deviations=(
        "Built from one line of the slides; the paper's descriptors could not be checked.",
        "Here the descriptors are an HSV histogram and local binary patterns, with a χ² kernel.",
    ),
)
def colour_texture_svm(size: int = 256) -> Pipeline:
    """Concatenate a colour descriptor and a texture descriptor, and classify with an SVM."""
    descriptors = {"colour": ColourHistogram(16, "hsv", size), "texture": LBP(size, levels=2)}
    return make_pipeline(Join(descriptors), KernelSVM("chi2"))


@method(
    "gist-mlp",
    family="indoor-outdoor",
    cite="tahir2015",
    deviations=("Built from one line of the slides; the paper's network could not be checked.",),
)
def gist_mlp(size: int = 256, hidden: int = 64) -> Pipeline:
    """Classify GIST with a multilayer perceptron."""
    return make_pipeline(Gist(size=size), Perceptron(hidden))


@method(
    "hsv-grid-knn",
    family="indoor-outdoor",
    cite="raja2013",
    deviations=(
        "Built from the slides' summary; the paper's features could not be checked.",
        "Texture is the mean gradient. Closer neighbours' votes have more weight, and classes are weighted equally.",
    ),
)
def hsv_grid_knn(size: int = 240, cells: int = 100) -> Pipeline:
    """Describe each of 100 grid cells by its HSV colour, texture and entropy, and classify by nearest neighbours."""
    return make_pipeline(CellStatistics(_compute_grid_size(cells), size), CentroidVote(thresholds=(0,)))


@method(
    "grid-rgb",
    family="indoor-outdoor",
    cite="ciubotariu2021",
    deviations=(
        "The slides do not specify the perceptron. This one standardises its inputs, and weights the classes equally.",
    ),
)
def grid_rgb(cells: int = 1, hidden: int = 64) -> Pipeline:
    """Classify the mean red, green and blue of 1, 4 or 16 cells with a multilayer perceptron."""
    return make_pipeline(CellMeans(_compute_grid_size(cells)), Perceptron(hidden))


@method(
    "grid-rgbd",
    family="indoor-outdoor",
    cite="ciubotariu2021",
    deviations=("The perceptron is that of grid-rgb.", "A cell's depth is the mean of its measured pixels."),
    needs=("depth",),
    control="grid-rgb",
)
def grid_rgbd(cells: int = 1, hidden: int = 64) -> Pipeline:
    """Classify the mean red, green, blue and depth of 1, 4 or 16 cells with a multilayer perceptron."""
    grid_size = _compute_grid_size(cells)
    means = {"colour": CellMeans(grid_size), "depth": make_pipeline(DepthGrid(grid_size), Vectorise())}
    return make_pipeline(Join(means), Perceptron(hidden))


@method(
    "dpt-de",
    family="indoor-outdoor",
    cite="ciubotariu2021",
    deviations=(
        "The slides' 49,152 features match the coarsest encoder map of a 512 × 384 image. The image is square here, "
        "which gives 36,864.",
        "The slides do not name the weights. The perceptron is that of grid-rgb.",
    ),
    needs=("weights", "dpt-weights"),
)
def dpt_de(backbone: str = "dpt:Intel/dpt-large", size: int = 384, hidden: int = 64) -> Pipeline:
    """Classify the encoder features of a dense prediction transformer that was trained to estimate depth."""
    return make_pipeline(DptFeature(backbone, size), Perceptron(hidden))


@method(
    "dpt-ss",
    family="indoor-outdoor",
    cite="ciubotariu2021",
    deviations=("The deviations of dpt-de apply.",),
    needs=("weights", "dpt-weights"),
)
def dpt_ss(backbone: str = "dpt:Intel/dpt-large-ade", size: int = 384, hidden: int = 64) -> Pipeline:
    """Classify the encoder features of a dense prediction transformer that was trained to segment."""
    return make_pipeline(DptFeature(backbone, size), Perceptron(hidden))


@method(
    "dpt-ss-depth",
    family="indoor-outdoor",
    cite="ciubotariu2021",
    deviations=(
        "The deviations of dpt-de apply.",
        "The slides do not say how depth is added. Here the input is the mean of the photograph and its depth in grey.",
    ),
    needs=("weights", "dpt-weights", "depth"),
    control="dpt-ss",
)
def dpt_ss_depth(backbone: str = "dpt:Intel/dpt-large-ade", size: int = 384, hidden: int = 64) -> Pipeline:
    """Blend depth into the input image of dpt-ss."""
    return make_pipeline(DepthPictures("grey", rgb=0.5), DptFeature(backbone, size), Perceptron(hidden))
