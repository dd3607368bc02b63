"""Selection among the layers of several networks and modalities (Song et al., 2017).

The mean-class error is one minus the mean of the classes' recalls. A group is a set of images that are not independent,
such as duplicates or frames of one location. The folds keep each group together. `chaotic` marks an estimator whose
`fit` can reach another local optimum after a rounding error.
"""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import torch
from sklearn.metrics import recall_score

from scene_lib.classifiers.logistic import fit_softmax_regression
from scene_lib.classifiers.tuning import Fold, encode_labels, make_inner_folds
from scene_lib.compose import Join, resolve_training_data
from scene_lib.encoders.normalise import normalise_vectors
from scene_lib.parts import validate_counts, validate_positive


def compute_validation_error(vectors: torch.Tensor, labels: np.ndarray, folds: list[Fold]) -> float:
    """Cross-validate a linear probe.

    Parameters
    ----------
    vectors : Tensor of shape (images, dim)
        The features.
    labels : ndarray of shape (images,)
        Class indices.
    folds : list[Fold]
        The training and validation indices of each fold.

    Returns
    -------
    float
        The mean-class error, or zero if there are no folds.
    """
    true_labels, predictions = [], []
    for train, validation in folds:
        solution = fit_softmax_regression(vectors[train], labels[train], 3.0)
        true_labels += labels[validation].tolist()
        predictions += (vectors[validation] @ solution[:-1] + solution[-1]).argmax(1).tolist()
    return 1 - recall_score(true_labels, predictions, labels=np.unique(true_labels), average="macro") if folds else 0.0


class ChosenBranches(Join):
    """Concatenates the branches selected greedily by minimum `error + redundancy · correlation`.

    The error is a linear probe's on held-out training images. The correlation is the maximum, over the branches
    already selected, of the cosine similarity between centred Gram matrices.

    Parameters
    ----------
    branches : Mapping[str, Any]
        Transformers from images to vectors, by name.
    count : int, default=4
        Number of branches to select.
    redundancy : float, default=0.5
        Weight of the correlation.
    seed : int, default=0
        Seed of the random draws.

    Attributes
    ----------
    chosen_ : list[str]
        The names of the selected branches.
    scales_ : list[float]
        The factor that gives each branch a total variance of 1.
    """

    chaotic = True

    def __init__(self, branches: Mapping[str, Any], count: int = 4, redundancy: float = 0.5, seed: int = 0) -> None:
        super().__init__(branches)
        self.count = count
        self.redundancy = redundancy
        self.seed = seed

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        self.fit_transform(X, y, groups)
        return self

    def fit_transform(self, X: Any, y: Any = None, groups: Any = None, **_: Any) -> torch.Tensor:
        validate_counts(self, "count")
        validate_positive(self, "redundancy", allow_zero=True)
        X, y, groups = resolve_training_data(X, y, groups)
        labels, blocks = encode_labels(y, len(X))[1], self._fit_branches("fit_transform", X, y, groups)
        folds = make_inner_folds(labels, np.arange(len(X)) if groups is None else np.asarray(groups), self.seed)
        centred = [block - block.mean(0) for block in blocks]
        self.scales_ = [1 / (block.square().sum(1).mean().sqrt().item() or 1) for block in centred]
        errors = [
            compute_validation_error(block * scale, labels, folds)
            for block, scale in zip(centred, self.scales_, strict=True)
        ]
        subsampled = [block[:: 1 + len(block) // 1000] for block in centred]
        grams = normalise_vectors(torch.stack([(block @ block.T).flatten() for block in subsampled]))
        correlations = (grams @ grams.T).cpu().numpy()
        selected: list[int] = []
        for _iteration in range(min(self.count, len(blocks))):
            costs = errors + self.redundancy * correlations[:, np.array(selected, int)].max(1, initial=0)
            costs[selected] = np.inf
            selected.append(int(costs.argmin()))
        self.chosen_ = [list(self.branches)[index] for index in selected]
        return torch.cat([blocks[index] * self.scales_[index] for index in selected], 1)

    def transform(self, X: Any) -> torch.Tensor:
        scales = dict(zip(self.branches, self.scales_, strict=True))
        return torch.cat([self.branches[name].transform(X) * scales[name] for name in self.chosen_], 1)
