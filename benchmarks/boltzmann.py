"""RBM training, against scikit-learn."""

from collections.abc import Iterator
from pathlib import Path

import torch
from sklearn.datasets import load_digits
from sklearn.neural_network import BernoulliRBM
from torch.nn.functional import interpolate

from benchmarks.timing import Benchmark, select_target_speedup
from scene_lib.runtime import devices
from scene_lib.unsupervised.learner import Tensors, initialise_layer
from scene_lib.unsupervised.restricted import RBM


class BinaryRBM(RBM):
    """An RBM with binary visible units, as in a deep belief network and in scikit-learn's `BernoulliRBM`."""

    def fit_parameters(self, data: torch.Tensor, random_generator: torch.Generator) -> Tensors:
        initial_parameters = initialise_layer(data, self.widths[0], random_generator, -2.0)
        initial_parameters[1] = data.mean(0).logit(1e-4)
        machine = self.train_rbm("layer 1", data, initial_parameters, "binary")
        return [*machine.weights, *machine.biases]


def create_rbm_benchmark(title: str) -> Benchmark:
    """Train on scikit-learn's digits, resized to 28 × 28 and binarised at four thresholds, with a batch size of 256."""
    grey = interpolate(torch.tensor(load_digits().images[:1750, None]).float(), 28, mode="bicubic").flatten(1)
    data = torch.cat([grey > level for level in (4, 6, 8, 10)]).float()
    array, on_device = data.numpy(), data.to(devices.get_device())

    def run_peer() -> BernoulliRBM:
        return BernoulliRBM(256, learning_rate=0.1, batch_size=256, n_iter=5, random_state=0).fit(array)

    def check_agreement(model: BinaryRBM, peer: BernoulliRBM) -> tuple[str, bool]:
        expected = peer.score_samples(array).mean()
        weights, peer.intercept_visible_, peer.intercept_hidden_ = (
            parameter.cpu().numpy() for parameter in model.parameters_
        )
        peer.components_ = weights.T
        gain = (peer.score_samples(array).mean() - expected) / abs(expected)
        return f"pseudo-likelihood {gain:+.1%}", gain >= -0.02

    return Benchmark(
        title,
        "scikit-learn",
        lambda: BinaryRBM((256,), 5).fit(on_device),
        [run_peer],
        check_agreement,
        select_target_speedup(2),
    )


def create_benchmarks(_directory: Path) -> Iterator[Benchmark]:
    yield create_rbm_benchmark("RBM, 7,000 × 784, 256 units, 5 epochs")
