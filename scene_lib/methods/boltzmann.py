"""Boltzmann machines as feature learners (Guo's review, 2.2.2).

Each `@method` function builds one method's pipeline, and its `deviations` list the differences from the cited source. A
control is a baseline method that others are compared with. The review is in Guo's thesis (2017). `split_units` divides
`units` between a wide and a narrow layer. `build_learner_pipeline` whitens the input, pools the learned codes on a
spatial pyramid and fits a linear SVM.
"""

from sklearn.pipeline import Pipeline

from scene_lib.methods.patch_learning import build_learner_pipeline, split_units
from scene_lib.methods.registry import method
from scene_lib.unsupervised.belief import DBN
from scene_lib.unsupervised.convolutional import ConvolutionalDBN
from scene_lib.unsupervised.deep_boltzmann import DBM
from scene_lib.unsupervised.energy import DEM
from scene_lib.unsupervised.restricted import RBM

# The input's standard deviation, relative to the visible units' noise. At 1, that noise would explain all the variance.
# cdbn's input is whitened differently, and has its own scale.
INPUT_STD = 1.4


@method(
    "rbm",
    family="boltzmann",
    cite="hinton2002",
    fidelity="adapted",
    deviations=(
        "Built from the review and the model's equations; the paper could not be checked.",
        "Gaussian visible units of a fixed variance, on whitened grey patches. Adam replaces momentum.",
    ),
    control="kmeans-patches",
)
def rbm(
    size: int = 128,
    units: int = 256,
    kind: str = "binary",
    steps: int = 1,
    persistent: bool = False,
    sparsity: float = 0.0,
    epochs: int = 6,
    samples: int = 48_000,
) -> Pipeline:
    """Fit a restricted Boltzmann machine to patches by contrastive divergence, and pool its hidden units."""
    machine = RBM((units,), epochs, samples=samples, steps=steps, persistent=persistent, sparsity=sparsity, hidden=kind)
    return build_learner_pipeline(machine, size, INPUT_STD)


@method(
    "dbn",
    family="boltzmann",
    cite="hinton2006dbn",
    fidelity="adapted",
    deviations=(
        "The deviations of rbm apply, with two hidden layers whose activations are concatenated.",
        "The top RBM has no label units, so up-down fine-tuning is unsupervised. The review's DBN is fine-tuned with "
        "labels.",
    ),
    control="kmeans-patches",
)
def dbn(
    size: int = 128, units: int = 256, joint: bool = True, sparsity: float = 0.0, epochs: int = 6, samples: int = 48_000
) -> Pipeline:
    """Train a second RBM on the first one's hidden units, and fine-tune both by contrastive wake-sleep."""
    return build_learner_pipeline(
        DBN(split_units(units), epochs, samples=samples, sparsity=sparsity, joint=joint), size, INPUT_STD
    )


@method(
    "cdbn",
    family="boltzmann",
    cite="lee2009",
    fidelity="adapted",
    deviations=(
        "Built from the review and the model's equations; the paper could not be checked.",
        "Two small layers, trained greedily on crops and evaluated in one bottom-up pass, without top-down feedback.",
        "The sparsity penalty is a divergence on the pooling units, and acts on the filters as well as the biases.",
    ),
    control="kmeans-patches",
)
def cdbn(size: int = 128, units: int = 256, sparsity: float = 1.0, epochs: int = 3, samples: int = 1600) -> Pipeline:
    """Stack convolutional RBMs in which at most one unit of each pooling block is active."""
    return build_learner_pipeline(
        ConvolutionalDBN(split_units(units)[::-1], epochs, samples=samples, sparsity=sparsity), size, 2.0
    )


@method(
    "dbm",
    family="boltzmann",
    cite="salakhutdinov2009",
    fidelity="adapted",
    deviations=(
        "The deviations of rbm apply, with two hidden layers whose activations are concatenated.",
        "Greedy pre-training corrects the middle layer's bias for its top-down input, and doubles no weights.",
        "Mean-field inference runs for three iterations, not to convergence. Centring keeps its initial offsets.",
    ),
    control="kmeans-patches",
)
def dbm(
    size: int = 128,
    units: int = 256,
    rounds: int = 3,
    centred: bool = True,
    recognition: bool = False,
    epochs: int = 6,
    samples: int = 48_000,
) -> Pipeline:
    """Train two undirected layers jointly, with mean-field inference and persistent Markov chains."""
    machine = DBM(split_units(units), epochs, samples=samples, rounds=rounds, centred=centred, recognition=recognition)
    return build_learner_pipeline(machine, size, INPUT_STD)


@method(
    "dem",
    family="boltzmann",
    cite="ngiam2011",
    fidelity="adapted",
    deviations=(
        "The deviations of rbm apply, with one deterministic layer whose activations are concatenated with the top "
        "layer's.",
        "The top layer is initialised randomly, with no greedy pre-training. Each Monte Carlo proposal takes five "
        "leapfrog steps.",
    ),
    control="kmeans-patches",
)
def dem(size: int = 128, units: int = 256, joint: bool = True, epochs: int = 6, samples: int = 48_000) -> Pipeline:
    """Put one stochastic layer on a feed-forward one, and train both with samples from hybrid Monte Carlo."""
    return build_learner_pipeline(DEM(split_units(units), epochs, samples=samples, joint=joint), size, INPUT_STD)
