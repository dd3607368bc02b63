"""The restricted Boltzmann machine (Hinton, 2002), and the greedy layer-wise pre-training of the deep models.

A `Machine` contains the weights and biases of a layered Boltzmann machine. A descriptor is the vector of one image
patch. A training stage is one optimisation run: of one layer, or of all layers together. `code` returns the hidden
activations, and `rebuild` the reconstruction of the input.
"""

from dataclasses import dataclass

import torch

from scene_lib.parts import validate_counts, validate_positive
from scene_lib.runtime.devices import seed_global_generators
from scene_lib.runtime.errors import InputError
from scene_lib.unsupervised.learner import Learner, Tensors, compute_sparsity_penalty, initialise_layer
from scene_lib.unsupervised.machines import Chains, Machine

# The target mean activation of the `sparsity` penalty.
TARGET_ACTIVATION = 0.05
# Joint training multiplies the learning rate by this factor, to preserve the pre-trained weights.
JOINT_RATE_FACTOR = 0.2


@dataclass(eq=False, repr=False)
class Stacked(Learner):
    """Base class for learners initialised from a stack of RBMs, each trained by contrastive divergence.

    Parameters
    ----------
    widths : Sequence[int], default=(256,)
        Number of units in each hidden layer.
    epochs : int, default=6
        Number of epochs in each stage. With 0, the weights keep their random initial values.
    rate : float, default=0.03
        Learning rate.
    samples : int, default=48000
        Number of descriptors sampled for training.
    seed : int, default=0
        Seed of the random draws.
    steps : int, default=1
        Number of Gibbs sweeps in contrastive divergence.
    persistent : bool, default=False
        Whether the chains continue from batch to batch (Tieleman, 2008).
    sparsity : float, default=0.0
        Weight of a penalty on units whose mean activation differs from 0.05 (Lee et al., 2008).

    Attributes
    ----------
    parameters_ : list[Tensor]
        The learned weights and biases, starting with the first layer's filters.
    curves_ : dict[str, list[float]]
        Each stage's fraction of unexplained variance on validation examples, before every epoch and after the last.
    """

    steps: int = 1
    persistent: bool = False
    sparsity: float = 0.0

    def validate_parameters(self) -> None:
        super().validate_parameters()
        validate_counts(self, "steps")
        validate_positive(self, "sparsity", allow_zero=True)

    def train_rbm(
        self, name: str, data: torch.Tensor, initial_parameters: Tensors, visible: str, hidden: str = "binary"
    ) -> Machine:
        """Train one RBM by contrastive divergence.

        Parameters
        ----------
        name : str
            The stage's key in `curves_`.
        data : Tensor of shape (rows, dim)
            Input vectors.
        initial_parameters : Tensors
            The weights, the visible bias and the hidden bias.
        visible : str
            Type of the visible units.
        hidden : str, default="binary"
            Type of the hidden units.

        Returns
        -------
        Machine
            The trained RBM.
        """
        chains = Chains(self.steps, self.persistent)

        def compute_loss(batch: torch.Tensor, parameters: Tensors) -> torch.Tensor:
            machine = Machine.from_parameters(parameters, visible, hidden)
            states = machine.propagate_up(batch)
            return machine.compute_contrastive_loss(states, chains(machine, states)) + self.compute_penalty(states[1])

        def reconstruct_batch(batch: torch.Tensor, parameters: Tensors) -> torch.Tensor:
            machine = Machine.from_parameters(parameters, visible, hidden)
            return machine.compute_mean(machine.propagate_up(batch), 0)

        return Machine.from_parameters(
            self.train_stage(name, data, initial_parameters, compute_loss, reconstruct_batch), visible, hidden
        )

    def compute_penalty(self, activations: torch.Tensor) -> torch.Tensor | float:
        return self.sparsity and self.sparsity * compute_sparsity_penalty(activations, TARGET_ACTIVATION)

    def pretrain_layers(
        self, data: torch.Tensor, random_generator: torch.Generator, layer_count: int | None = None
    ) -> list[Machine]:
        """Train a stack of RBMs greedily, each on the hidden activations of the previous one.

        Parameters
        ----------
        data : Tensor of shape (rows, dim)
            Input vectors.
        random_generator : torch.Generator
            Source of the random draws, on the CPU.
        layer_count : int | None, default=None
            Number of leading entries of `widths` to train; all if None.

        Returns
        -------
        list[Machine]
            The RBMs, from the lowest.
        """
        machines: list[Machine] = []
        for width in self.widths[:layer_count]:
            initial_parameters = initialise_layer(data, width, random_generator, -2.0)
            if machines:
                initial_parameters[1] = data.mean(0).logit(1e-4)
            name, visible = f"layer {len(machines) + 1}", "binary" if machines else "gaussian"
            machines.append(self.train_rbm(name, data, initial_parameters, visible))
            data = machines[-1].propagate_up(data)[1]
        return machines

    def run_chains(self, start: torch.Tensor, steps: int) -> torch.Tensor:
        """Return the visible means after `steps` of a Markov chain from each row of `start`."""
        raise NotImplementedError

    def sample(self, start: torch.Tensor, steps: int = 200) -> torch.Tensor:
        """Sample from the model with one Markov chain for each row of `start`.

        Parameters
        ----------
        start : Tensor of shape (rows, dim)
            The chains' initial visible states.
        steps : int, default=200
            Number of Markov chain steps.

        Returns
        -------
        Tensor of shape (rows, dim)
            The final visible means, without the visible units' noise.
        """
        with seed_global_generators(self.seed):
            return self.run_chains(start, steps)


@dataclass(eq=False, repr=False)
class RBM(Stacked):
    """A restricted Boltzmann machine with Gaussian visible units of unit variance.

    Parameters
    ----------
    widths : Sequence[int], default=(256,)
        Number of units in each hidden layer.
    epochs : int, default=6
        Number of epochs in each stage. With 0, the weights keep their random initial values.
    rate : float, default=0.03
        Learning rate.
    samples : int, default=48000
        Number of descriptors sampled for training.
    seed : int, default=0
        Seed of the random draws.
    steps : int, default=1
        Number of Gibbs sweeps in contrastive divergence.
    persistent : bool, default=False
        Whether the chains continue from batch to batch (Tieleman, 2008).
    sparsity : float, default=0.0
        Weight of a penalty on units whose mean activation differs from 0.05 (Lee et al., 2008).
    hidden : str, default="binary"
        Type of the hidden units: "binary" or noisy "rectified".

    Attributes
    ----------
    parameters_ : list[Tensor]
        The learned weights and biases, starting with the first layer's filters.
    curves_ : dict[str, list[float]]
        Each stage's fraction of unexplained variance on validation examples, before every epoch and after the last.
    """

    hidden: str = "binary"

    def validate_parameters(self) -> None:
        super().validate_parameters()
        if self.hidden not in ("binary", "rectified"):
            raise InputError(f"RBM: hidden must be 'binary' or 'rectified', not {self.hidden!r}.")
        if self.hidden == "rectified" and self.sparsity:
            raise InputError(f"RBM: sparsity={self.sparsity!r} needs hidden='binary'; set sparsity=0.")

    def fit_parameters(self, data: torch.Tensor, random_generator: torch.Generator) -> Tensors:
        initial_parameters = initialise_layer(data, self.widths[0], random_generator, -2.0)
        machine = self.train_rbm("layer 1", data, initial_parameters, "gaussian", self.hidden)
        return [*machine.weights, *machine.biases]

    def build_machine(self) -> Machine:
        return Machine.from_parameters(self.parameters_, hidden=self.hidden)

    def code(self, data: torch.Tensor) -> torch.Tensor:
        return self.build_machine().propagate_up(data)[1]

    def rebuild(self, data: torch.Tensor) -> torch.Tensor:
        return self.build_machine().compute_mean([data, self.code(data)], 0)

    def run_chains(self, start: torch.Tensor, steps: int) -> torch.Tensor:
        machine = self.build_machine()
        return machine.compute_mean(machine.run_gibbs(machine.propagate_up(start), steps), 0)
