"""Class imbalance and class-incremental learning.

`Halves` contains a frozen network's features of the training and test images, as one `Half` each. `Scores` maps each
variant's name to a `Score`, a metric that can be bootstrapped over test images.
"""

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from scene_lib.classifiers.tuning import compute_balanced_weights
from scene_lib.open_problems.halves import Half, Halves, Scores, sample_per_class
from scene_lib.runtime import devices
from scene_lib.training import minimise_loss


def _train_layer(layer: torch.Tensor, half: Half, rows: np.ndarray, balanced: bool = False) -> torch.Tensor:
    """Continue training the softmax weights `layer`, `(dim, classes)`, on `rows` of `half`."""
    vectors, labels = half.vectors[rows], torch.tensor(half.labels[rows], device=layer.device)
    weights = vectors.new_tensor(compute_balanced_weights(half.labels[rows]) if balanced else np.ones(len(rows)))

    def compute_loss(batch: torch.Tensor, layer: torch.Tensor) -> torch.Tensor:
        return (weights[batch] * cross_entropy(vectors[batch] @ layer, labels[batch], reduction="none")).mean()

    return minimise_loss(compute_loss, [layer], len(rows), 60, 0.1, devices.create_generator(0))[0]


def _create_zero_layer(halves: Halves) -> torch.Tensor:
    return halves.train.raw.new_zeros(halves.train.raw.shape[1], halves.classes)


def _predict_labels(layer: torch.Tensor, half: Half) -> np.ndarray:
    return (half.vectors @ layer).argmax(1).cpu().numpy()


def evaluate_imbalance(halves: Halves, ratio: float = 10, trial_count: int = 5) -> Scores:
    """Evaluate inverse-frequency weighting under geometrically decreasing class sizes.

    Parameters
    ----------
    halves : Halves
        Training and test features.
    ratio : float
        Size of the largest class relative to the smallest.
    trial_count : int
        Number of random subsets.

    Returns
    -------
    Scores
        Accuracy without and with weighting.
    """
    (train, test, _), rng = halves, np.random.RandomState(0)
    class_sizes = np.ceil(np.bincount(train.labels).min() * np.geomspace(1, 1 / ratio, halves.classes)).astype(int)
    subsets = [sample_per_class(train.labels, rng.permutation(class_sizes), rng) for _trial in range(trial_count)]
    return {
        name: test.compute_accuracy(
            *(
                _predict_labels(_train_layer(_create_zero_layer(halves), train, rows, balanced), test)
                for rows in subsets
            )
        )
        for name, balanced in (("Each image counts the same", False), ("Each class counts the same", True))
    }


def evaluate_continual(halves: Halves, task_count: int = 5, replay_per_class: int = 2, order_count: int = 3) -> Scores:
    """Evaluate class-incremental learning, testing on all classes after the last task.

    Parameters
    ----------
    halves : Halves
        Training and test features.
    task_count : int
        Number of sequential class subsets.
    replay_per_class : int
        Images per class in the replay buffer.
    order_count : int
        Number of random class orders.

    Returns
    -------
    Scores
        Accuracy of sequential, replay and joint training.
    """
    train, test, _ = halves

    def train_incrementally(seed: int, replay_count: int) -> np.ndarray:
        rng = np.random.RandomState(seed)
        layer = _create_zero_layer(halves)
        is_class_seen = np.zeros(halves.classes, int)
        class_order, replay_rows = rng.permutation(halves.classes), sample_per_class(train.labels, replay_count, rng)
        for task_classes in np.array_split(class_order, min(task_count, halves.classes)):
            rows = np.r_[
                np.flatnonzero(np.isin(train.labels, task_classes)),
                replay_rows[is_class_seen[train.labels[replay_rows]] > 0],
            ]
            layer, is_class_seen[task_classes] = _train_layer(layer, train, rows, balanced=True), 1
        return _predict_labels(layer, test)

    joint_layer = _train_layer(_create_zero_layer(halves), train, np.arange(len(train.labels)))
    return {
        "One lesson after another": test.compute_accuracy(
            *(train_incrementally(seed, 0) for seed in range(order_count))
        ),
        f"Replaying {replay_per_class} images a class": test.compute_accuracy(
            *(train_incrementally(seed, replay_per_class) for seed in range(order_count))
        ),
        "All classes at once": test.compute_accuracy(_predict_labels(joint_layer, test)),
    }
