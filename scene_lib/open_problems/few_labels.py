"""One-shot and semi-supervised learning.

`Halves` contains a frozen network's features of the training and test images, as one `Half` each. Its `raw` features
are unnormalised, and its `vectors` are L2-normalised. `Scores` maps each variant's name to a `Score`, a metric that can
be bootstrapped over test images.
"""

import numpy as np
import torch

from scene_lib.applications.scores import Score
from scene_lib.encoders.normalise import normalise_vectors
from scene_lib.open_problems.halves import Halves, Scores, fit_probe, sample_per_class


def evaluate_few_shot(halves: Halves, episode_count: int = 300) -> Scores:
    """Evaluate one-shot nearest-neighbour classification, with a third of the classes novel in each episode.

    The mitigation is SimpleShot (Wang et al., 2019): subtract the base classes' mean, then L2-normalise.

    Parameters
    ----------
    halves : Halves
        Training and test features.
    episode_count : int
        Number of episodes.

    Returns
    -------
    Scores
        Accuracy of each variant.
    """
    (train, test, _), rng = halves, np.random.RandomState(0)
    correct_counts, query_counts = np.zeros((3, len(test.labels))), np.zeros(len(test.labels))
    for _episode in range(episode_count):
        is_novel = np.isin(range(halves.classes), rng.permutation(halves.classes)[: max(2, halves.classes // 3)])
        support_rows, is_query = sample_per_class(train.labels, is_novel.astype(int), rng), is_novel[test.labels]
        base_mean = train.raw[~is_novel[train.labels]].mean(0)
        raw_vectors = test.raw[is_query], train.raw[support_rows]
        for variant_index, (query_vectors, support_vectors) in enumerate(
            (
                raw_vectors,
                map(normalise_vectors, raw_vectors),
                (normalise_vectors(vectors - base_mean) for vectors in raw_vectors),
            )
        ):
            correct_counts[variant_index, is_query] += (
                train.labels[support_rows][torch.cdist(query_vectors, support_vectors).argmin(1).cpu().numpy()]
                == test.labels[is_query]
            )
        query_counts += is_query
    names = "Nearest picture", "Normalised", "Centred and normalised"
    return dict(
        zip(
            names, map(Score.mean_of, correct_counts[:, query_counts > 0] / query_counts[query_counts > 0]), strict=True
        )
    )


def spread_labels(
    vectors: torch.Tensor, label_matrix: torch.Tensor, neighbour_count: int = 7, alpha: float = 0.9
) -> torch.Tensor:
    """Compute label spreading (Zhou et al., 2004): `(I - alpha D^-½ W D^-½)⁻¹ Y`.

    Parameters
    ----------
    vectors : torch.Tensor
        Feature vectors, `(rows, dim)`.
    label_matrix : torch.Tensor
        `Y`, `(rows, classes)`: one-hot rows, or zeros if unlabelled.
    neighbour_count : int
        Nearest neighbours per row in the graph `W`.
    alpha : float
        Propagation weight.

    Returns
    -------
    torch.Tensor
        Class scores, `(rows, classes)`.
    """
    neighbour_indices = (
        torch.cdist(vectors, vectors).fill_diagonal_(torch.inf).topk(neighbour_count, largest=False).indices
    )
    adjacency = vectors.new_zeros(len(vectors), len(vectors)).scatter_(1, neighbour_indices, 1.0)
    adjacency = torch.maximum(adjacency, adjacency.T)
    inverse_sqrt_degree = adjacency.sum(1).rsqrt()
    return torch.linalg.solve(
        torch.diag(torch.ones_like(inverse_sqrt_degree))
        - alpha * inverse_sqrt_degree[:, None] * adjacency * inverse_sqrt_degree,
        label_matrix,
    )


def evaluate_semi_supervised(halves: Halves, labels_per_class: int = 2, trial_count: int = 5) -> Scores:
    """Compare linear probes trained on few labels, on propagated labels and on all labels.

    Parameters
    ----------
    halves : Halves
        Training and test features.
    labels_per_class : int
        Labelled images per class.
    trial_count : int
        Number of random labelled subsets.

    Returns
    -------
    Scores
        Accuracy of each variant.
    """
    (train, test, _), rng, trial_predictions = halves, np.random.RandomState(0), []
    for _trial in range(trial_count):
        labelled_rows = sample_per_class(train.labels, labels_per_class, rng)
        label_matrix = train.raw.new_zeros(len(train.labels), halves.classes)
        label_matrix[labelled_rows, train.labels[labelled_rows]] = 1
        pseudo_labels = spread_labels(train.vectors, label_matrix).argmax(1).cpu().numpy()
        pseudo_labels[labelled_rows] = train.labels[labelled_rows]
        probes = (
            fit_probe(train.vectors[labelled_rows], train.labels[labelled_rows]),
            fit_probe(train.vectors, pseudo_labels),
        )
        trial_predictions.append([probe.predict(test.vectors) for probe in probes])
    supervised, propagated = (
        test.compute_accuracy(*predictions) for predictions in zip(*trial_predictions, strict=True)
    )
    fully_supervised = test.compute_accuracy(fit_probe(train.vectors, train.labels).predict(test.vectors))
    return {"Labelled images alone": supervised, "With labels spread": propagated, "With every label": fully_supervised}
