"""The training loop that every gradient-trained estimator uses, with early stopping and checkpoints."""

import io
import math
import pickle
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from scene_lib.parts import Part, validate_counts, validate_positive
from scene_lib.runtime import devices, settings
from scene_lib.runtime.errors import InputError
from scene_lib.runtime.files import write_atomically
from scene_lib.runtime.progress import show_progress
from scene_lib.runtime.stopwatch import get_cached_seconds

CHECKPOINT_INTERVAL_SECONDS = 30.0


class Group(NamedTuple):
    """A parameter group with its own learning rate and first epoch.

    Parameters
    ----------
    parameters : Sequence[nn.Parameter]
        The parameters to update.
    factor : float, default=1.0
        Multiplier of the trainer's learning rate.
    start : float, default=0.0
        Fraction of the epochs for which the parameters stay frozen.
    """

    parameters: Sequence[nn.Parameter]
    factor: float = 1.0
    start: float = 0.0


@dataclass(eq=False, repr=False)
class Trainer(Part):
    """AdamW on shuffled batches, with a linear warm-up of the learning rate and a linear decay to zero.

    Parameters
    ----------
    epochs : int, default=12
        Maximum number of passes over the training rows.
    rate : float, default=0.001
        Base learning rate, which the warm-up and the decay multiply.
    batch : int, default=32
        Maximum batch size.
    steps : int, default=16
        Target minimum of steps per epoch. The batch size is reduced to `ceil(rows / steps)` if that is smaller.
    decay : float, default=0.05
        Decoupled weight decay.
    warm_up : float, default=0.1
        Fraction of all steps over which the learning rate rises.
    patience : int, default=4
        Number of epochs without a lower validation loss after which training stops early.
    mixed : bool, default=True
        Whether to compute the loss in bfloat16 when that is the configured precision. Parameters stay in float32.
    """

    epochs: int = 12
    rate: float = 1e-3
    batch: int = 32
    steps: int = 16
    decay: float = 0.05
    warm_up: float = 0.1
    patience: int = 4
    mixed: bool = True

    def train(
        self,
        module: nn.Module,
        loss: Callable[[torch.Tensor], torch.Tensor],
        count: int,
        random: torch.Generator,
        groups: Sequence[Group] | None = None,
        held_out_loss: Callable[[], float] | None = None,
        key: str | None = None,
    ) -> list[float]:
        """Minimise `loss` by updating the parameters of `module` in place.

        Parameters
        ----------
        module : nn.Module
            The model. It is left frozen and in evaluation mode.
        loss : callable
            Maps row indices `(batch,)`, on the CPU, to a scalar loss that includes any auxiliary terms.
        count : int
            Number of training rows.
        random : torch.Generator
            CPU generator that shuffles the rows. Its initial seed also seeds dropout and augmentation.
        groups : Sequence[Group] | None, default=None
            The parameters to update; all others stay frozen. By default, all parameters of `module`.
        held_out_loss : callable or None, default=None
            Returns the validation loss. If given, training stops early, and the state of the best epoch is restored.
        key : str | None, default=None
            File name of the checkpoint in the cache. It must identify everything that the run depends on, because a
            later call with the same key resumes from it. By default, no checkpoint is written.

        Returns
        -------
        list[float]
            The validation loss after each epoch; empty without `held_out_loss`.
        """
        validate_counts(self, "epochs", "batch", "steps", "patience")
        validate_positive(self, "rate", "decay", "warm_up", allow_zero=True)
        groups = groups or [Group(list(module.parameters()))]
        optimiser = torch.optim.AdamW(
            [{"params": group.parameters} for group in groups], weight_decay=self.decay, fused=True
        )
        checkpoint_path = (
            settings.get_cache_directory() / "checkpoints" / key if key and settings.is_cache_enabled() else None
        )
        state = _TrainerState(module, optimiser, random, checkpoint_path)
        permutations = [torch.randperm(count, generator=random, device=devices.CPU) for _ in range(self.epochs)]
        state.load_checkpoint()
        batch_size = min(self.batch, math.ceil(count / self.steps))
        steps_per_epoch = math.ceil(count / batch_size)
        total_steps, completed_steps = self.epochs * steps_per_epoch, state.epoch * steps_per_epoch
        with show_progress(label="Training", total=total_steps, initial=completed_steps, unit="step") as progress_bar:
            while state.epoch < self.epochs and state.count_epochs_since_best() < self.patience:
                module.train().requires_grad_(False)
                for group in groups:
                    for parameter in group.parameters:
                        parameter.requires_grad_(state.epoch >= math.floor(group.start * self.epochs))
                batches = permutations[state.epoch].split(batch_size)
                # Dropout and augmentation draw from torch's global generator.
                with devices.seed_global_generators(random.initial_seed() * 10_000 + state.epoch), torch.enable_grad():
                    for step, rows in enumerate(batches, state.epoch * steps_per_epoch):
                        for optimiser_group, group in zip(optimiser.param_groups, groups, strict=True):
                            optimiser_group["lr"] = group.factor * self._compute_learning_rate(step, total_steps)
                        optimiser.zero_grad()
                        with self.autocast():
                            batch_loss = loss(rows)
                        batch_loss.backward()
                        optimiser.step()
                        progress_bar.update()
                if not batch_loss.isfinite():
                    raise InputError(
                        f"Training diverged in epoch {state.epoch + 1}: the loss is not finite. "
                        f"Use a rate below {self.rate:g}."
                    )
                module.eval()
                state.finish_epoch(held_out_loss() if held_out_loss else None)
        state.finish_training()
        return state.losses

    def autocast(self) -> torch.autocast:
        """Return the mixed-precision context in which the loss is computed."""
        use_bfloat16 = self.mixed and devices.get_precision() == "bfloat16"
        return torch.autocast(devices.get_device().type, torch.bfloat16, enabled=use_bfloat16)

    def _compute_learning_rate(self, step: int, total_steps: int) -> float:
        return self.rate * min((step + 1) / max(self.warm_up * total_steps, 1), 1) * (1 - step / total_steps)


def minimise_loss(
    loss: Callable[..., torch.Tensor],
    initial_values: Sequence[torch.Tensor],
    row_count: int,
    epochs: int,
    learning_rate: float,
    random: torch.Generator,
    batch_size: int = 256,
) -> list[torch.Tensor]:
    """Minimise a function of some tensors with Adam, at a learning rate that decays linearly to zero.

    Parameters
    ----------
    loss : callable
        `loss(rows, *parameters)` returns the scalar loss of the row indices `(batch,)`, which are on the parameters'
        device.
    initial_values : Sequence[Tensor]
        Initial parameters. They are copied, not modified.
    row_count : int
        Number of training rows.
    epochs : int
        Number of passes over the rows. With 0, the initial values are returned.
    learning_rate : float
        Learning rate of the first step.
    random : torch.Generator
        CPU generator that shuffles the rows.
    batch_size : int, default=256
        Maximum number of rows per step.

    Returns
    -------
    list[Tensor]
        The optimised parameters, detached, with the shapes of `initial_values`.
    """
    parameters = torch.nn.ParameterList(
        tensor.clone(memory_format=torch.contiguous_format) for tensor in initial_values
    )
    if epochs:
        trainer = Trainer(epochs, learning_rate, batch_size, steps=1, decay=0, warm_up=0, mixed=False)
        # A blocking copy would wait for the GPU to finish the previous step.
        to_device = partial(torch.Tensor.to, device=initial_values[0].device, non_blocking=initial_values[0].is_cuda)
        trainer.train(parameters, lambda rows: loss(to_device(rows), *parameters), row_count, random)
    return [tensor.detach() for tensor in parameters]


@dataclass
class _TrainerState:
    """The state of a training run: everything that a checkpoint needs to resume it exactly."""

    module: nn.Module
    optimiser: torch.optim.Optimizer
    random: torch.Generator
    checkpoint_path: Path | None
    epoch: int = 0
    losses: list[float] = field(default_factory=list)
    best_state: dict[str, Any] | None = None
    start_time: float = field(default_factory=time.perf_counter)
    last_save_time: float = field(default_factory=time.perf_counter)

    def count_epochs_since_best(self) -> int:
        return len(self.losses) - 1 - self.losses.index(min(self.losses)) if self.losses else 0

    def finish_epoch(self, validation_loss: float | None) -> None:
        """Record the validation loss, keep the best state, and save a checkpoint if one is due."""
        self.epoch += 1
        if validation_loss is not None:
            self.losses.append(validation_loss)
            if not self.count_epochs_since_best():
                self.best_state = deepcopy(self.module.state_dict())
        if self.checkpoint_path and time.perf_counter() - self.last_save_time >= CHECKPOINT_INTERVAL_SECONDS:
            self._save_checkpoint(self.checkpoint_path)

    def finish_training(self) -> None:
        """Restore the best state, freeze the module and delete the checkpoint."""
        if self.best_state:
            self.module.load_state_dict(self.best_state)
        self.module.eval().requires_grad_(False).zero_grad()
        if self.checkpoint_path:
            with suppress(OSError):
                self.checkpoint_path.unlink()

    def load_checkpoint(self) -> None:
        if not self.checkpoint_path:
            return
        try:
            checkpoint = torch.load(self.checkpoint_path, devices.CPU, weights_only=True)
        except (OSError, RuntimeError, EOFError, pickle.UnpicklingError):
            # With no checkpoint, or a damaged one, the run starts from the beginning.
            return
        self.module.load_state_dict(checkpoint["module"])
        self.optimiser.load_state_dict(checkpoint["optimiser"])
        self.random.set_state(checkpoint["random"])
        self.epoch, self.losses, self.best_state = checkpoint["epoch"], checkpoint["losses"], checkpoint["best"]
        self.start_time -= checkpoint["seconds"]
        get_cached_seconds()[str(self.checkpoint_path)] = checkpoint["seconds"]

    def _save_checkpoint(self, checkpoint_path: Path) -> None:
        checkpoint = {
            "module": self.module.state_dict(),
            "optimiser": self.optimiser.state_dict(),
            "random": self.random.get_state(),
            "epoch": self.epoch,
            "losses": self.losses,
            "best": self.best_state,
            "seconds": time.perf_counter() - self.start_time,
        }
        # If the disk is full, training continues without a checkpoint.
        with io.BytesIO() as buffer, suppress(OSError):
            torch.save(checkpoint, buffer)
            write_atomically(checkpoint_path, buffer.getvalue())
        self.last_save_time = time.perf_counter()
