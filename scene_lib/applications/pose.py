"""Pose estimation by coordinate regression, or by heat maps under a tree-structured spatial model.

Images are `(images, size, size, 3)` in 0…255. Poses are `(images, joints, 2)`, as fractions of the image size.

The images are rendered stick figures. A `Score` is a metric that can be bootstrapped over test images. `Part` is the
base class of the library's estimators. `chaotic` marks an estimator whose fit a rounding error can lead to another
local optimum.
"""

from dataclasses import dataclass, field
from typing import Self

import torch
from sklearn.utils.validation import check_is_fitted
from torch import nn
from torch.nn.functional import cross_entropy, smooth_l1_loss

from scene_lib.applications.scores import Score
from scene_lib.data.figures import IMAGE_SIZE, JOINTS, LIMBS, PARENTS
from scene_lib.parts import Part
from scene_lib.runtime import devices
from scene_lib.runtime.errors import InputError
from scene_lib.training import Trainer

HEAT_MAP_SIZE = IMAGE_SIZE // 4


def _validate_poses(poses: torch.Tensor, image_count: int, check_range: bool = False) -> None:
    if poses.shape != (image_count, len(JOINTS), 2):
        raise InputError(f"Expected poses of shape {(image_count, len(JOINTS), 2)}, not {tuple(poses.shape)}.")
    if check_range and not ((poses >= 0) & (poses <= 1)).all():
        raise InputError("Joints must be fractions of the image size, in 0…1, not pixels.")


def _compute_joint_errors(predicted: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
    _validate_poses(truth, len(truth), check_range=True)
    _validate_poses(predicted, len(truth))
    return (predicted - truth).norm(dim=2)


def pcp(predicted: torch.Tensor, truth: torch.Tensor) -> Score:
    """Compute the fraction of correct parts: limbs with both endpoint errors within half the limb's length.

    Parameters
    ----------
    predicted : torch.Tensor
        Predicted poses, `(images, joints, 2)`.
    truth : torch.Tensor
        Ground-truth poses, `(images, joints, 2)`.

    Returns
    -------
    Score
        PCP, in 0…1.
    """
    errors = _compute_joint_errors(predicted, truth)
    child_joints = list(LIMBS)
    parent_joints = [PARENTS[limb] for limb in LIMBS]
    max_errors = (truth[:, child_joints] - truth[:, parent_joints]).norm(dim=2) / 2
    return Score.mean_of(
        (errors[:, child_joints].maximum(errors[:, parent_joints]) <= max_errors).double().mean(1).numpy()
    )


def pdj(predicted: torch.Tensor, truth: torch.Tensor, share: float = 0.2) -> Score:
    """Compute the fraction of detected joints.

    Parameters
    ----------
    predicted : torch.Tensor
        Predicted poses, `(images, joints, 2)`.
    truth : torch.Tensor
        Ground-truth poses, `(images, joints, 2)`.
    share : float
        Maximum error, as a fraction of the distance from the left shoulder to the right hip.

    Returns
    -------
    Score
        PDJ, in 0…1.
    """
    torso_lengths = (truth[:, JOINTS.index("left shoulder")] - truth[:, JOINTS.index("right hip")]).norm(
        dim=1, keepdim=True
    )
    return Score.mean_of((_compute_joint_errors(predicted, truth) <= share * torso_lengths).double().mean(1).numpy())


@dataclass(eq=False, repr=False)
class MeanPose(Part):
    """Baseline that predicts the mean training pose for every image.

    Attributes
    ----------
    pose_ : torch.Tensor
        Mean pose, `(joints, 2)`.
    """

    def fit(self, X: torch.Tensor, y: torch.Tensor) -> Self:
        self.pose_ = y.mean(0)
        return self

    def predict(self, X: torch.Tensor) -> torch.Tensor:
        return self.pose_.expand(len(X), -1, -1)


def _build_convolution(
    in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1, dilation: int = 1
) -> nn.Sequential:
    conv = nn.Conv2d(
        in_channels, out_channels, kernel_size, stride, dilation * (kernel_size // 2), dilation, bias=False
    )
    return nn.Sequential(conv, nn.BatchNorm2d(out_channels), nn.ReLU())


@dataclass(eq=False, repr=False)
class _PoseNetwork(Part):
    """Four convolutions, trained from scratch, followed by `_build_head`. The receptive field is 33 pixels."""

    chaotic = True

    width: int = 32
    trainer: Trainer = field(default_factory=lambda: Trainer(6, 1e-2, batch=16))
    seed: int = 0

    @devices.use_exact_cudnn()
    def fit(self, X: torch.Tensor, y: torch.Tensor) -> Self:
        _validate_poses(y, len(X), check_range=True)
        net, (pixels, poses) = self._build_layers(), (tensor.to(devices.get_device()) for tensor in (X, y))

        def compute_loss(rows: torch.Tensor) -> torch.Tensor:
            return self._compute_loss(net(_normalise_images(pixels[rows])).float(), poses[rows])

        self.trainer.train(net, compute_loss, len(X), devices.create_generator(self.seed))
        self.state_ = dict(net.state_dict())
        return self

    @devices.use_exact_cudnn()
    @torch.no_grad()
    def _compute_outputs(self, X: torch.Tensor) -> torch.Tensor:
        check_is_fitted(self)
        net = self._build_layers().eval()
        net.load_state_dict(self.state_)
        return torch.cat([net(_normalise_images(batch.to(devices.get_device()))) for batch in X.split(64)])

    def _build_layers(self) -> nn.Module:
        half_width, width = self.width // 2, self.width
        with devices.seed_global_generators(self.seed):
            strided_layers = _build_convolution(3, half_width, 5, 2), _build_convolution(half_width, width, stride=2)
            context_layers = _build_convolution(width, width), _build_convolution(width, width, dilation=2)
            net = nn.Sequential(*strided_layers, *context_layers, *self._build_head())
        return net.to(devices.get_device(), memory_format=torch.channels_last)  # type: ignore[call-overload]

    def _build_head(self) -> list[nn.Module]:
        raise NotImplementedError

    def _compute_loss(self, outputs: torch.Tensor, poses: torch.Tensor) -> torch.Tensor:
        raise NotImplementedError


def _normalise_images(pixels: torch.Tensor) -> torch.Tensor:
    if pixels.shape[1:] != (IMAGE_SIZE, IMAGE_SIZE, 3):
        raise InputError(f"Expected images of shape {(IMAGE_SIZE, IMAGE_SIZE, 3)}, not {tuple(pixels.shape[1:])}.")
    return pixels.permute(0, 3, 1, 2) / 64 - 2


class HolisticPose(_PoseNetwork):
    """Regress all joint coordinates from the whole image: DeepPose's first stage (Toshev and Szegedy, 2014).

    Parameters
    ----------
    width : int
        Number of convolution filters.
    trainer : Trainer
        Optimisation settings.
    seed : int
        Random seed.

    Attributes
    ----------
    state_ : dict
        State dict of the trained network.
    """

    def predict(self, X: torch.Tensor) -> torch.Tensor:
        return self._decode_poses(self._compute_outputs(X)).cpu()

    def _build_head(self) -> list[nn.Module]:
        head_width = 2 * self.width
        downsampling_layers = (
            _build_convolution(self.width, head_width, stride=2),
            _build_convolution(head_width, head_width, stride=2),
        )
        return [*downsampling_layers, nn.Flatten(), nn.Linear(head_width * (HEAT_MAP_SIZE // 4) ** 2, 2 * len(JOINTS))]

    def _decode_poses(self, outputs: torch.Tensor) -> torch.Tensor:
        return 0.5 + outputs.unflatten(1, (-1, 2)) / 16

    def _compute_loss(self, outputs: torch.Tensor, poses: torch.Tensor) -> torch.Tensor:
        return smooth_l1_loss(self._decode_poses(outputs), poses, beta=0.02)


def compute_grid_centres(device: torch.device) -> torch.Tensor:
    """Return x and y of each heat-map position, `(positions, 2)`, in row-major order."""
    coordinates = (torch.arange(HEAT_MAP_SIZE, device=device) + 0.5) / HEAT_MAP_SIZE
    return torch.cartesian_prod(coordinates, coordinates).flip(1)


def encode_heat_maps(points: torch.Tensor) -> torch.Tensor:
    """Encode points as heat maps by bilinear weights on the four nearest positions.

    Parameters
    ----------
    points : torch.Tensor
        `(…, 2)`.

    Returns
    -------
    torch.Tensor
        Heat maps whose means are `points`, `(…, positions)`.
    """
    weights = (1 - HEAT_MAP_SIZE * (points[..., None, :] - compute_grid_centres(points.device)).abs()).relu().prod(-1)
    return weights / weights.sum(-1, keepdim=True).clamp_min(1e-12)


def refine_peaks(maps: torch.Tensor, position_indices: torch.Tensor) -> torch.Tensor:
    """Compute each heat map's centroid in a 3 × 3 neighbourhood.

    Parameters
    ----------
    maps : torch.Tensor
        Heat maps, `(…, positions)`.
    position_indices : torch.Tensor
        Index of each neighbourhood's centre, `(…)`.

    Returns
    -------
    torch.Tensor
        Points, `(…, 2)`.
    """
    centres = compute_grid_centres(maps.device)
    local_maps = maps * ((centres[position_indices][..., None, :] - centres).abs().amax(-1) < 1.5 / HEAT_MAP_SIZE)
    return local_maps @ centres / local_maps.sum(-1, keepdim=True)


def compute_tree_marginals(
    maps: torch.Tensor, pairwise: torch.Tensor, parents: tuple[int, ...] = PARENTS
) -> torch.Tensor:
    """Compute the marginals of `Π_j maps[j, x_j] · Π_{j>0} pairwise[j, x_parent(j), x_j]` by sum-product.

    Parameters
    ----------
    maps : torch.Tensor
        Unary potentials, `(images, joints, positions)`.
    pairwise : torch.Tensor
        `(joints, positions, positions)`.
    parents : tuple[int, ...]
        Parent of each joint. Joint 0 is the root, and parents precede their children.

    Returns
    -------
    torch.Tensor
        Exact marginals, with the shape of `maps`.
    """
    beliefs, upward_messages = list(maps.double().unbind(1)), {}
    for joint in range(len(parents) - 1, 0, -1):
        upward_messages[joint] = beliefs[joint] @ pairwise[joint].double().T
        beliefs[parents[joint]] = beliefs[parents[joint]] * upward_messages[joint]
    for joint in range(1, len(parents)):
        beliefs[joint] = beliefs[joint] * (
            (beliefs[parents[joint]] / upward_messages[joint]) @ pairwise[joint].double()
        )
    return nn.functional.normalize(torch.stack(beliefs, 1), 1, dim=2, eps=1e-300).to(maps.dtype)


@dataclass(eq=False, repr=False)
class PartPose(_PoseNetwork):
    """Predict one heat map per joint (Jain et al., 2014).

    The spatial model is the training histogram of each joint's displacement from its parent. Inference is exact;
    unlike Tompson et al. (2014), the network is not trained through it.

    Parameters
    ----------
    width : int
        Number of convolution filters.
    trainer : Trainer
        Optimisation settings.
    seed : int
        Random seed.
    spatial : bool
        Whether to apply the spatial model.

    Attributes
    ----------
    steps_ : torch.Tensor
        Displacement histograms, `(joints, 31, 31)`.
    """

    spatial: bool = True

    def fit(self, X: torch.Tensor, y: torch.Tensor) -> Self:
        super().fit(X, y)
        grid_coordinates = (y * HEAT_MAP_SIZE).long().clamp(0, HEAT_MAP_SIZE - 1)
        displacements = grid_coordinates - grid_coordinates[:, list(PARENTS)] + HEAT_MAP_SIZE - 1
        histogram_size = 2 * HEAT_MAP_SIZE - 1
        counts = [
            bin_indices.bincount(minlength=histogram_size**2).view(histogram_size, histogram_size)
            for bin_indices in (displacements[..., 1] * histogram_size + displacements[..., 0]).T
        ]
        self.steps_ = (torch.stack(counts) / len(y) + 1e-5).to(devices.get_device())
        return self

    def predict_heat_maps(self, X: torch.Tensor) -> torch.Tensor:
        """Return each joint's probability at each heat-map position, `(images, joints, positions)`."""
        return self._compute_outputs(X).flatten(2).softmax(2).clamp_min(1e-12)

    def compute_marginals(self, maps: torch.Tensor) -> torch.Tensor:
        """Return the marginals of `maps` under the spatial model."""
        grid_coordinates = (compute_grid_centres(maps.device) * HEAT_MAP_SIZE).long()
        column_offsets, row_offsets = (grid_coordinates - grid_coordinates[:, None] + HEAT_MAP_SIZE - 1).unbind(2)
        return compute_tree_marginals(maps, self.steps_[:, row_offsets, column_offsets])

    def predict(self, X: torch.Tensor) -> torch.Tensor:
        maps = self.predict_heat_maps(X)
        return refine_peaks(maps, (self.compute_marginals(maps) if self.spatial else maps).argmax(2)).cpu()

    def _build_head(self) -> list[nn.Module]:
        return [nn.Conv2d(self.width, len(JOINTS), 1)]

    def _compute_loss(self, outputs: torch.Tensor, poses: torch.Tensor) -> torch.Tensor:
        return cross_entropy(outputs.flatten(2).flatten(0, 1), encode_heat_maps(poses).flatten(0, 1))
