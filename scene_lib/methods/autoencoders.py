"""Autoencoders as feature learners (Guo's review, 2.2.3).

Each `@method` function builds one method's pipeline, and its `deviations` list the differences from the cited source. A
control is a baseline method that others are compared with. The review is in Guo's thesis (2017). `split_units` divides
`units` between a wide and a narrow layer. `build_learner_pipeline` whitens the input, pools the learned codes on a
spatial pyramid and fits a linear SVM.
"""

from sklearn.pipeline import Pipeline

from scene_lib.methods.boltzmann import INPUT_STD
from scene_lib.methods.patch_learning import build_learner_pipeline, split_units
from scene_lib.methods.registry import method
from scene_lib.unsupervised.autoencoders import (
    ContractiveAutoencoder,
    DenoisingAutoencoder,
    SaturatingAutoencoder,
    SparseAutoencoder,
    ZeroBiasAutoencoder,
)
from scene_lib.unsupervised.convolutional import ConvolutionalAutoencoder
from scene_lib.unsupervised.unrolled import DeepAutoencoder


@method(
    "deep-ae",
    family="autoencoder",
    cite="hinton2006ae",
    fidelity="adapted",
    deviations=(
        "Built from the review and the model's equations; the paper could not be checked.",
        "Two layers on whitened grey patches, whose activations are concatenated. The bottleneck layer is logistic, "
        "not linear.",
        "Adam replaces conjugate gradients.",
    ),
    control="kmeans-patches",
)
def deep_ae(
    size: int = 128, units: int = 256, pretrained: bool = True, epochs: int = 6, samples: int = 48_000
) -> Pipeline:
    """Pre-train a stack of RBMs, unroll it into an encoder and a decoder, and fine-tune both by backpropagation."""
    return build_learner_pipeline(
        DeepAutoencoder(split_units(units), epochs, samples=samples, pretrained=pretrained), size, INPUT_STD
    )


@method(
    "sparse-ae",
    family="autoencoder",
    cite="ranzato2007",
    fidelity="adapted",
    deviations=(
        "Built from the review's description; the paper could not be checked.",
        "The code is the encoder's output, and is not optimised for each patch. The penalty is the divergence of each "
        "unit's mean activation from a target.",
        "One layer with tied weights and a linear decoder, on whitened grey patches.",
    ),
    control="kmeans-patches",
)
def sparse_ae(
    size: int = 128, units: int = 256, penalty: float = 3.0, epochs: int = 6, samples: int = 48_000
) -> Pipeline:
    """Reconstruct each patch from a code in which every unit is rarely active."""
    return build_learner_pipeline(SparseAutoencoder((units,), epochs, samples=samples, strength=penalty), size)


@method(
    "denoising-ae",
    family="autoencoder",
    cite="vincent2008",
    fidelity="adapted",
    deviations=(
        "Built from the review's description; the paper could not be checked.",
        "One layer with tied weights and a linear decoder, on whitened grey patches, with no supervised fine-tuning.",
        "The noise is Gaussian, which gave better results on training images. The paper masks inputs, which "
        "noise='masking' selects.",
    ),
    control="kmeans-patches",
)
def denoising_ae(
    size: int = 128,
    units: int = 256,
    noise: str = "gaussian",
    level: float | None = None,
    epochs: int = 6,
    samples: int = 48_000,
) -> Pipeline:
    """Corrupt each patch with noise, and learn to reconstruct the clean patch."""
    level = (0.5 if noise == "masking" else 1.5) if level is None else level
    return build_learner_pipeline(
        DenoisingAutoencoder((units,), epochs, samples=samples, strength=level, noise=noise), size
    )


@method(
    "contractive-ae",
    family="autoencoder",
    cite="rifai2011",
    fidelity="adapted",
    deviations=(
        "Built from the review's description; the paper could not be checked.",
        "One layer with tied weights and a linear decoder, on whitened grey patches, with no supervised fine-tuning.",
    ),
    control="kmeans-patches",
)
def contractive_ae(
    size: int = 128, units: int = 256, penalty: float = 3.0, epochs: int = 6, samples: int = 48_000
) -> Pipeline:
    """Reconstruct each patch from a code that is penalised for its sensitivity to the input."""
    return build_learner_pipeline(ContractiveAutoencoder((units,), epochs, samples=samples, strength=penalty), size)


@method(
    "saturating-ae",
    family="autoencoder",
    cite="goroshin2013",
    fidelity="adapted",
    deviations=(
        "Only the paper's abstract was checked.",
        "One layer with tied weights, on whitened grey patches. Only one of the paper's nonlinearities is "
        "implemented, the one that is linear from 0 to 1.",
    ),
    control="kmeans-patches",
)
def saturating_ae(
    size: int = 128, units: int = 256, penalty: float = 1.0, epochs: int = 6, samples: int = 48_000
) -> Pipeline:
    """Reconstruct each patch from units that a penalty pushes into the saturated regions of their nonlinearity."""
    return build_learner_pipeline(SaturatingAutoencoder((units,), epochs, samples=samples, strength=penalty), size)


@method(
    "conv-ae",
    family="autoencoder",
    cite="masci2011",
    fidelity="adapted",
    deviations=(
        "Built from the review's description; the paper could not be checked.",
        "It has the two layers of cdbn, with rectified units. Their outputs are used directly as features; they do "
        "not initialise a supervised network.",
        "In its few epochs the second layer learns to reconstruct little of its input.",
    ),
    control="kmeans-patches",
)
def conv_ae(size: int = 128, units: int = 256, pooling: bool = True, epochs: int = 3, samples: int = 1600) -> Pipeline:
    """Stack convolutional autoencoders, and decode from the largest activation in each pooling block."""
    return build_learner_pipeline(
        ConvolutionalAutoencoder(split_units(units)[::-1], epochs, samples=samples, pooling=pooling), size
    )


@method(
    "zero-bias-ae",
    family="autoencoder",
    cite="konda2015",
    fidelity="adapted",
    deviations=(
        "Only the paper's abstract and the start of its introduction were checked.",
        "One layer with tied weights, on whitened grey patches. Only positive responses pass the threshold.",
    ),
    control="kmeans-patches",
)
def zero_bias_ae(
    size: int = 128, units: int = 256, threshold: float = 1.0, epochs: int = 6, samples: int = 48_000
) -> Pipeline:
    """Reconstruct each patch from the linear units that exceed a threshold, with no bias and no penalty."""
    return build_learner_pipeline(ZeroBiasAutoencoder((units,), epochs, samples=samples, strength=threshold), size)
