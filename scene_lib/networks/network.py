"""The classifier that trains a head on a backbone's feature maps, and optionally fine-tunes the backbone.

A head is the model between a backbone's outputs and the class scores. A stream is a transformer from images to a list
of the head's input tensors; `Maps` is the stream of a backbone's layers. A group is a set of images that are not
independent, such as duplicates or frames of one location. A `Group`, in contrast, is an optimiser parameter group.
`chaotic` marks an estimator whose `fit` can reach another local optimum after a rounding error.
"""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted
from torch import nn

from scene_lib.classifiers.tuning import Scorer, calibrate_temperature, encode_labels, encode_partial_labels
from scene_lib.compose import get_group_arguments
from scene_lib.data.scenes import Scenes, as_scenes
from scene_lib.features.acceleration.transfers import copy_to_device
from scene_lib.features.backbone import resize_to_square
from scene_lib.features.extraction import concatenate_outputs
from scene_lib.networks.fine_tuning import FineTuning
from scene_lib.networks.head import Head, Inputs, Targets
from scene_lib.networks.maps import Maps, TrainableMaps, allocate_on_host
from scene_lib.networks.training_data import TrainingData, compute_scaling, hash_tensors, split_validation
from scene_lib.parts import Step, describe_model, get_tag
from scene_lib.runtime import devices
from scene_lib.runtime.errors import InputError
from scene_lib.runtime.progress import show_progress
from scene_lib.runtime.workers import map_in_threads
from scene_lib.training import Group, Trainer

# Images per forward pass of the head outside training, and per call of the streams in prediction.
BATCH_SIZE, CHUNK_SIZE = 32, 512


@dataclass
class _FitState:
    """What the training stages of one fit have in common. `net` is the head's modules."""

    data: TrainingData
    net: nn.ModuleDict
    checkpoint_key: str


class Network(Scorer):
    """A classifier that trains a `Head` on the outputs of one or more streams.

    About a tenth of the training images is reserved for validation: early stopping and temperature calibration. With
    fewer than 300 images, or groups that allow no representative split, all images are used for all epochs and the
    temperature is 1. The loss is class-balanced.

    Parameters
    ----------
    head : Head
        The architecture and its loss.
    streams : Sequence[Any]
        Steps, such as `Maps`, that each output a list of tensors `(images, ...)`. They are fitted in place.
    trainer : Trainer
        Optimiser settings for training the head on the frozen outputs.
    tune : bool | FineTuning, default=False
        Whether, or how, to fine-tune the backbones afterwards on augmented images. Every stream must then be `Maps`.
    teacher : Step | None, default=None
        A step whose frozen outputs are passed to the head's loss. It is not used in prediction.
    seed : int, default=0
        Seed of the validation split, the initial weights, the batch order, dropout and augmentation.

    Attributes
    ----------
    classes_ : ndarray of shape (classes,)
        The class labels.
    state_ : dict[str, Tensor]
        The state dict of the head's modules.
    shapes_ : list[list[int]]
        The shape of each stream output and then of each teacher output, without the batch axis.
    scalings_ : list[tuple[Tensor, Tensor]]
        The scale and shift that standardise each stream output.
    losses_ : list[list[float]]
        For each training stage, the validation loss after each epoch.
    temperature_ : float
        The softmax temperature of `predict_proba`.
    n_features_in_ : int
        The length of the feature vector that is classified.
    """

    chaotic = True
    training_only_parameters = ("teacher",)

    def __init__(
        self,
        head: Head,
        streams: Sequence[Any],
        trainer: Trainer,
        tune: bool | FineTuning = False,
        teacher: Step | None = None,
        seed: int = 0,
    ) -> None:
        self.head = head
        self.streams = streams
        self.trainer = trainer
        self.tune = tune
        self.teacher = teacher
        self.seed = seed

    @devices.use_exact_cudnn()
    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Fit the streams, train the head, and fine-tune the backbones if `tune` is set.

        Parameters
        ----------
        X : Scenes or sequence
            The images, in any form that `as_scenes` accepts.
        y : array-like
            One label per image.
        groups : array-like, default=None
            One group per image; by default, those of the scenes. A group is never split.

        Returns
        -------
        Network
            This estimator.
        """
        scenes = as_scenes(X)
        self._validate_streams()
        self.classes_, labels = (encode_partial_labels if self.head.semi_supervised else encode_labels)(y, len(scenes))
        data = self._prepare_data(scenes, labels, scenes.groups if groups is None else np.asarray(groups))
        net = self._build_layers()
        state = _FitState(data, net, self._compute_checkpoint_key(scenes, data, net))
        self.losses_: list[list[float]] = []
        self._train_head(state)
        if self.tune:
            # Fine-tuning recomputes the inputs from pixels, so their memory can be freed.
            data.inputs.clear()
            self._tune_backbones(state, scenes)
        self.state_ = dict(net.state_dict())
        self.n_features_in_ = self.head.get_feature_dimension(net)
        return self

    def _validate_streams(self) -> None:
        if self.tune and (unsupported := [stream for stream in self.streams if not isinstance(stream, Maps)]):
            raise InputError(
                f"{type(unsupported[0]).__name__} does not follow augmented images, and fine-tuning needs every "
                "stream to be Maps. Pass tune=False."
            )

    def _prepare_data(self, scenes: Scenes, labels: np.ndarray, groups: np.ndarray) -> TrainingData:
        """Split the images, fit and run the streams and the teacher, and set `scalings_` and `shapes_`."""
        train_indices, validation_indices = split_validation(labels, groups, self.seed)
        inputs, self.scalings_ = [], []
        for stream in self.streams:
            # A supervised stream must not be fitted on the validation labels.
            stream.fit(
                scenes[train_indices], labels[train_indices], **get_group_arguments(stream, groups[train_indices])
            )
            for output in stream.transform(scenes):
                inputs.append(output)
                self.scalings_.append(compute_scaling(output, standardise=get_tag(stream, "standardise_outputs")))
        teacher_outputs = self.teacher.fit_transform(scenes) if self.teacher else []
        self.shapes_ = [list(tensor.shape[1:]) for tensor in inputs + teacher_outputs]
        return TrainingData(inputs, teacher_outputs, labels, train_indices, validation_indices)

    def _build_layers(self) -> nn.ModuleDict:
        with devices.seed_global_generators(self.seed), torch.inference_mode(False):
            return self.head.layers(self.shapes_, len(self.classes_)).to(devices.get_device())

    def _compute_checkpoint_key(self, scenes: Scenes, data: TrainingData, net: nn.ModuleDict) -> str:
        """Hash everything that training depends on, so that only an identical fit resumes a checkpoint."""
        dependencies = [
            describe_model(self),
            # The values themselves, which covers whatever produced them: depth, intrinsics, any model, pre-training.
            hash_tensors([*data.inputs, *data.teacher_outputs, *net.state_dict().values()]),
            [array.tolist() for array in (data.labels, data.train_indices, data.validation_indices)],
            # Fine-tuning also reads the pixels and the backbones' weights.
            scenes.fingerprint,
            [stream.weights_ for stream in self.streams if isinstance(stream, Maps)],
            devices.get_precision(),
            devices.get_device().type,
        ]
        return hashlib.sha256(json.dumps(dependencies).encode()).hexdigest()[:40]

    def _train_head(self, state: _FitState) -> None:
        """Train each stage of the head on the frozen inputs."""

        def load_batch(indices: np.ndarray, _training: bool = False) -> Inputs:
            return self.standardise_inputs(
                [copy_to_device(tensor[indices], devices.get_device()) for tensor in state.data.inputs]
            )

        for module in self.head.rounds(state.net, lambda: map(load_batch, _split_batches(state.data.train_indices))):
            self._train_stage(state, self.trainer, state.net, [Group(list(module.parameters()))], load_batch)

    def _tune_backbones(self, state: _FitState, scenes: Scenes) -> None:
        """Train the backbones and the head jointly on augmented images, and store the result in the streams."""
        tuning = self.tune if isinstance(self.tune, FineTuning) else FineTuning()
        device, image_size = devices.get_device(), max(max(stream.sizes) for stream in self.streams)
        backbones = [TrainableMaps(stream).to(device) for stream in self.streams]
        decoded = map_in_threads(
            lambda scene: [torch.from_numpy(np.stack([resize_to_square(scene, image_size)]))], scenes.items
        )
        (pixels,) = concatenate_outputs(
            show_progress(decoded, label="Reading", total=len(scenes), unit="image"), len(scenes), allocate_on_host
        )

        def load_batch(indices: np.ndarray, training: bool) -> Inputs:
            images = copy_to_device(pixels[indices], device).permute(0, 3, 1, 2).float()
            with torch.autocast(device.type, enabled=False):
                images = tuning.augment(images, image_size) if training else images
            return self.standardise_inputs([output for backbone in backbones for output in backbone(images)])

        selections = [tuning.select_parameters(backbone) for backbone in backbones]
        groups = [Group(list(state.net.parameters())), *(group for _, stages in selections for group in stages)]
        self._train_stage(state, tuning.trainer, nn.ModuleList([state.net, *backbones]), groups, load_batch)
        for stream, (parameters, _) in zip(self.streams, selections, strict=True):
            stream.set_tuned_parameters(parameters)

    def _train_stage(
        self,
        state: _FitState,
        trainer: Trainer,
        module: nn.Module,
        parameter_groups: list[Group],
        load_batch: Callable[[np.ndarray, bool], Inputs],
    ) -> None:
        """Train `parameter_groups`, append to `losses_`, and set `temperature_`.

        `load_batch(image_indices, training)` returns the head's inputs.
        """
        data, device = state.data, devices.get_device()
        labels, weights = data.build_targets()

        def compute_loss(rows: torch.Tensor) -> torch.Tensor:
            image_indices, rows = data.train_indices[rows.numpy()], copy_to_device(rows, device)
            teacher_outputs = [copy_to_device(tensor[image_indices], device) for tensor in data.teacher_outputs]
            targets = Targets(labels[rows], weights[rows], teacher_outputs)
            return self.head.loss(state.net, load_batch(image_indices, True), targets)

        @torch.no_grad()
        def calibrate_on_validation() -> tuple[float, float]:
            """Return the validation loss at the best temperature, and that temperature."""
            with trainer.autocast():
                batches = _split_batches(data.validation_indices)
                scores = [self.head.scores(state.net, load_batch(indices, False)) for indices in batches]
            return calibrate_temperature(torch.cat(scores).float().cpu().numpy(), data.labels[data.validation_indices])

        has_validation = len(data.validation_indices) > 0
        losses = trainer.train(
            module,
            compute_loss,
            len(data.train_indices),
            devices.create_generator(self.seed),
            parameter_groups,
            held_out_loss=(lambda: calibrate_on_validation()[0]) if has_validation else None,
            key=f"{state.checkpoint_key}-{len(self.losses_)}",
        )
        self.losses_.append(losses)
        self.temperature_ = calibrate_on_validation()[1] if has_validation else 1.0

    def compute_class_scores(self, X: Any) -> torch.Tensor:
        """Compute the logits `(images, classes)`, on the CPU."""
        return self.apply_to_batches(self.head.scores, X)

    @devices.use_exact_cudnn()
    def apply_to_batches(self, function: Callable[[Any, Inputs], torch.Tensor], X: Any) -> torch.Tensor:
        """Call `function(net, inputs)` on each batch of the images, and concatenate the results on the CPU."""
        scenes, net, outputs = as_scenes(X), self.build_trained_layers(), []
        for start in show_progress(range(0, len(scenes), CHUNK_SIZE), label="Classifying", unit="chunk"):
            inputs = self.compute_stream_outputs(scenes[start : start + CHUNK_SIZE])
            batches = zip(*(tensor.split(BATCH_SIZE) for tensor in inputs), strict=True)
            outputs += [function(net, self.standardise_inputs(batch)).cpu() for batch in batches]
        return torch.cat(outputs)

    def compute_stream_outputs(self, X: Any) -> list[torch.Tensor]:
        """Compute the outputs `(images, ...)` of all streams, not standardised."""
        return [output for stream in self.streams for output in stream.transform(X)]

    def compute_head_inputs(self, X: Any) -> Inputs:
        """Compute the standardised inputs `(images, ...)` of the head, as one batch on the device."""
        return self.standardise_inputs(self.compute_stream_outputs(X))

    def standardise_inputs(self, inputs: Inputs) -> Inputs:
        """Move the streams' outputs to the device, and apply `scalings_`."""
        pairs = zip(inputs, self.scalings_, strict=True)
        return [torch.addcmul(shift, tensor.to(shift.device), scale) for tensor, (scale, shift) in pairs]

    def build_trained_layers(self) -> nn.ModuleDict:
        """Build the head's modules with their trained weights, frozen and in evaluation mode."""
        check_is_fitted(self)
        net = self._build_layers()
        net.load_state_dict(self.state_)
        return net.eval().requires_grad_(False)

    def build_trained_head(self) -> tuple[Any, Any]:
        """Return the head and its trained modules, without any `Regularised` wrapper."""
        return self.head.unwrap_head(self.build_trained_layers())


class LearnedFeature(Step):
    """Trains a network, and outputs the feature vectors `(images, dim)` that its head classifies.

    Parameters
    ----------
    network : Network
        The network. It is fitted in place.

    Attributes
    ----------
    classes_ : ndarray of shape (classes,)
        The class labels.
    """

    def __init__(self, network: Network) -> None:
        self.network = network

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        self.classes_ = self.network.fit(X, y, groups).classes_
        return self

    def transform(self, X: Any) -> torch.Tensor:
        return self.network.apply_to_batches(lambda net, inputs: self.network.head.compute_features(net, inputs)[-1], X)


def _split_batches(indices: np.ndarray) -> Iterator[np.ndarray]:
    return (indices[start : start + BATCH_SIZE] for start in range(0, len(indices), BATCH_SIZE))
