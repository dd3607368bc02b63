"""Sparse codes of dense SIFT, max-pooled on a pyramid (Guo's review, 2.2.4).

Each `@method` function builds one method's pipeline, and its `deviations` list the differences from the cited source.
The review is in Guo's thesis (2017).
"""

from sklearn.pipeline import Pipeline

from scene_lib.classifiers import LinearSVM
from scene_lib.compose import make_pipeline
from scene_lib.encoders.sparse.laplacian import HypergraphCodes, LaplacianCodes
from scene_lib.encoders.sparse.lcc import LocalCoordinateCodes
from scene_lib.encoders.sparse.llc import LocalLinearCodes
from scene_lib.encoders.sparse.scspm import SparseCodes
from scene_lib.features.sift import DenseSIFT
from scene_lib.methods.registry import method


@method(
    "scspm",
    family="sparse-coding",
    cite="yang2009",
    fidelity="faithful",
    deviations=(
        "Checked against copies of the authors' code, not against the paper's text.",
        "The SIFT of spm, on the image resized to a square. That code keeps the aspect ratio, with patches 6 pixels "
        "apart.",
        "The dictionary is learned online from about 50,000 descriptors; that code runs 50 batch iterations over "
        "200,000.",
        "The penalty is 0.25, which makes codes sparser and quicker to find; that code has 0.15.",
        "The lasso is solved over all atoms, where that code by default keeps the 200 most correlated.",
        "The SVM has the plain hinge loss, and C is chosen on training data.",
    ),
)
def scspm(size: int = 256, step: int = 8, atoms: int = 1024, penalty: float = 0.25, rounds: int = 24) -> Pipeline:
    """Approximate each SIFT descriptor by a few learned atoms, and max-pool each atom's coefficient in each region."""
    return make_pipeline(DenseSIFT(size, step=step), SparseCodes(atoms, penalty, rounds=rounds), LinearSVM())


@method(
    "lcc",
    family="sparse-coding",
    cite="yu2009",
    fidelity="adapted",
    deviations=(
        "The objective was checked against mlpack's, not against the paper. As there, a code need not sum to one.",
        "The descriptors, pooling and classifier are those of scspm.",
        "The atoms are learned online, where mlpack alternates over all the data.",
    ),
)
def lcc(size: int = 256, step: int = 8, atoms: int = 1024, locality: float = 0.6, rounds: int = 24) -> Pipeline:
    """Penalise each atom's coefficient by its squared distance from the descriptor, for local and sparse codes."""
    return make_pipeline(DenseSIFT(size, step=step), LocalCoordinateCodes(atoms, locality, rounds=rounds), LinearSVM())


@method(
    "llc",
    family="sparse-coding",
    cite="wang2010",
    fidelity="faithful",
    deviations=(
        "Coding and pooling were checked against copies of the authors' code, not against the paper's text.",
        "The atoms are k-means centres, and are not trained further for this coding.",
        "The SIFT of spm at one scale, on the image resized to a square.",
        "C is chosen on training data.",
    ),
)
def llc(size: int = 256, step: int = 8, atoms: int = 1024, neighbours: int = 5) -> Pipeline:
    """Reconstruct each descriptor from its nearest atoms by least squares, with weights that sum to one; max-pool."""
    return make_pipeline(DenseSIFT(size, step=step), LocalLinearCodes(atoms, neighbours), LinearSVM())


@method(
    "laplacian-sc",
    family="sparse-coding",
    cite="gao2010",
    fidelity="adapted",
    deviations=(
        "Built from the review's description; the paper could not be checked.",
        "The graph connects 1,024 training descriptors, and a new descriptor is linked only to those.",
        "Neighbours are found by Euclidean distance, and weighted by histogram intersection.",
        "The dictionary is learned without the graph's term. The descriptors and pooling are those of scspm.",
        "The penalty is higher than scspm's, because the graph adds non-zeros and each costs time.",
    ),
)
def laplacian_sc(
    size: int = 256, step: int = 8, atoms: int = 1024, penalty: float = 0.35, smoothness: float = 0.05, rounds: int = 24
) -> Pipeline:
    """Regularise each sparse code towards the codes of the most similar training descriptors."""
    codes = LaplacianCodes(atoms, penalty, smoothness, rounds=rounds)
    return make_pipeline(DenseSIFT(size, step=step), codes, LinearSVM())


@method(
    "hypergraph-sc",
    family="sparse-coding",
    cite="gao2013",
    fidelity="adapted",
    deviations=(
        "Built from the review's description; the paper could not be checked.",
        "The hyperedges are our choice: each of 1,024 training descriptors with its five nearest neighbours.",
        "A new descriptor's code is regularised towards the fixed mean codes of the hyperedges around its five "
        "nearest neighbours.",
        "The dictionary is learned without the hypergraph's term. All else is as in laplacian-sc.",
    ),
)
def hypergraph_sc(
    size: int = 256, step: int = 8, atoms: int = 1024, penalty: float = 0.35, smoothness: float = 0.05, rounds: int = 24
) -> Pipeline:
    """Group similar descriptors into hyperedges, and regularise each sparse code towards its hyperedges' mean codes."""
    codes = HypergraphCodes(atoms, penalty, smoothness, rounds=rounds)
    return make_pipeline(DenseSIFT(size, step=step), codes, LinearSVM())
