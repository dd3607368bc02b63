"""A conditional random field over a scene and its objects, learned from few labels (Bappy et al., 2016).

The control of a query strategy is the baseline that it is compared with. A group is a set of images that are not
independent, such as duplicates or frames of one location. `chaotic` marks an estimator whose `fit` can reach another
local optimum after a rounding error.
"""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch.nn.functional import one_hot

from scene_lib.classifiers import LogisticRegression
from scene_lib.classifiers.tuning import Scorer, encode_labels
from scene_lib.data.scenes import as_scenes
from scene_lib.parts import validate_counts, validate_positive
from scene_lib.regions.boxes import validate_fractions
from scene_lib.regions.detections import Detections
from scene_lib.runtime.errors import InputError

MAX_MESSAGE_ELEMENTS = 2**22


def compute_lift(counts: torch.Tensor) -> torch.Tensor:
    """Compute the ratio of each co-occurrence count to its expectation under independence, with add-one smoothing.

    Parameters
    ----------
    counts : Tensor of shape (rows, columns)
        A contingency table.

    Returns
    -------
    Tensor of shape (rows, columns)
        The lift, which is near 1 for rare pairs.
    """
    expected = counts.sum(1, keepdim=True) * counts.sum(0) / counts.sum().clamp_min(1e-12)
    return (counts + 1) / (expected + 1)


def propagate_beliefs(
    scene: torch.Tensor,
    objects: torch.Tensor,
    scene_potentials: torch.Tensor,
    pair_potentials: torch.Tensor,
    iteration_count: int = 5,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Run loopy belief propagation on `p(s) Π_i p(o_i) ψ(s, o_i) Π_{i<j} φ(o_i, o_j)`.

    Parameters
    ----------
    scene : Tensor of shape (images, classes)
        The unary probabilities `p(s)`.
    objects : Tensor of shape (images, objects, labels)
        The unary probabilities `p(o_i)`; zeros for padding.
    scene_potentials : Tensor of shape (classes, labels)
        The potentials `ψ`.
    pair_potentials : Tensor of shape (labels, labels)
        The potentials `φ`.
    iteration_count : int, default=5
        Number of message-passing iterations.

    Returns
    -------
    tuple[Tensor, Tensor]
        The log marginals, with the shapes of `scene` and `objects`.
    """
    is_object = objects.any(2, keepdim=True)
    off_diagonal = ~torch.eye(objects.shape[1], dtype=torch.bool, device=is_object.device)
    edges = (is_object & is_object.mT & off_diagonal)[..., None]
    scene, objects = (unary.clamp_min(1e-30).log() for unary in (scene, objects))
    to_scene, from_scene = scene.new_zeros(*is_object.shape[:2], scene.shape[1]), torch.zeros_like(objects)
    # The message from object i to object j is at [:, i, j].
    between_objects = torch.zeros_like(objects[:, :, None].expand(-1, -1, objects.shape[1], -1))
    for _ in range(iteration_count):
        object_beliefs = objects + from_scene + between_objects.sum(1)
        to_scene = ((object_beliefs - from_scene).softmax(2) @ scene_potentials.T).log() * is_object
        between_objects = (
            (object_beliefs[:, :, None] - between_objects.transpose(1, 2)).softmax(3) @ pair_potentials
        ).log() * edges
        from_scene = (((scene + to_scene.sum(1))[:, None] - to_scene).softmax(2) @ scene_potentials).log()
    return (scene + to_scene.sum(1)).log_softmax(1), (objects + from_scene + between_objects.sum(1)).log_softmax(2)


@dataclass(eq=False, repr=False)
class SceneObjectField(Scorer):
    """Infers the scene and its objects jointly by belief propagation, and selects its labels by active learning.

    The pairwise potentials are the lift of the co-occurrence counts. Labels are queried in batches. The first has
    two seed examples of each class and is completed at random. After each batch, the counts are updated and the
    probe is refitted. Labels that are not queried are not used.

    Parameters
    ----------
    feature : Any
        The transformer from images to vectors, on which a linear probe gives the scene's unary potential.
    detector : Detections
        Gives the objects' unary potentials.
    share : float, default=0.6
        Fraction of the training labels to query.
    batches : int, default=5
        Number of query batches.
    context : float, default=0.2
        Exponent of the pairwise potentials; 0 disables them.
    strategy : str, default="entropy"
        "entropy" queries the images whose scene marginal has the highest entropy, which is the amount by which the
        label reduces the field's joint entropy. "random" is its control.
    seed : int, default=0
        Seed of the random draws.

    Attributes
    ----------
    classes_ : ndarray
        The class labels.
    asked_ : ndarray
        The indices of the queried images.
    probe_ : LogisticRegression
        The linear probe.
    scene_counts_ : Tensor of shape (classes, labels)
        Soft co-occurrence counts of scene classes and object labels.
    pair_counts_ : Tensor of shape (labels, labels)
        Soft co-occurrence counts of object labels.
    """

    chaotic = True

    feature: Any
    detector: Detections
    share: float = 0.6
    batches: int = 5
    context: float = 0.2
    strategy: str = "entropy"
    seed: int = 0

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        validate_fractions(self, "share")
        validate_counts(self, "batches")
        validate_positive(self, "context", allow_zero=True)
        if self.strategy not in ("entropy", "random"):
            raise InputError(f"SceneObjectField: strategy must be 'entropy' or 'random', not {self.strategy!r}.")
        scenes = as_scenes(X)
        self.classes_, labels = encode_labels(y, len(scenes))
        groups = scenes.groups if groups is None else np.asarray(groups)
        vectors, objects = self.feature.fit_transform(scenes), self.detector.fit(scenes).compute_probabilities(scenes)
        self.n_features_in_, self.temperature_ = vectors.shape[1] + objects.shape[2], 1.0
        self.scene_counts_ = objects.new_zeros(len(self.classes_), objects.shape[2])
        self.pair_counts_ = objects.new_zeros(objects.shape[2], objects.shape[2])
        budget = math.ceil(self.share * len(labels))
        batch_size, unlabelled = (
            math.ceil(budget / self.batches),
            np.random.RandomState(self.seed).permutation(len(labels)),
        )
        examples = np.concatenate([unlabelled[labels[unlabelled] == label][:2] for label in range(len(self.classes_))])
        unlabelled, query_count = (
            np.concatenate([examples, unlabelled[~np.isin(unlabelled, examples)]]),
            max(batch_size, len(examples)),
        )
        self.asked_ = unlabelled[:0]
        while query_count > 0:
            queried, unlabelled = np.split(unlabelled, [query_count])
            self.asked_ = rows = np.concatenate([self.asked_, queried])
            self._update_counts(objects[queried], labels[queried])
            self.probe_ = LogisticRegression(seed=self.seed).fit(vectors[rows], labels[rows], groups[rows])
            query_count = min(batch_size, budget - len(rows))
            if query_count > 0 and self.strategy == "entropy":
                entropies = torch.special.entr(
                    self._run_inference(vectors[unlabelled], objects[unlabelled])[0].exp()
                ).sum(1)
                unlabelled = unlabelled[entropies.argsort(descending=True, stable=True).cpu().numpy()]
        return self

    def _update_counts(self, objects: torch.Tensor, labels: np.ndarray) -> None:
        image_counts, all_objects = objects.sum(1), objects.flatten(0, 1)
        self.scene_counts_ += (
            one_hot(image_counts.new_tensor(labels).long(), len(self.classes_)).T.float() @ image_counts
        )
        self.pair_counts_ += image_counts.T @ image_counts - all_objects.T @ all_objects

    def _run_inference(self, vectors: torch.Tensor, objects: torch.Tensor) -> tuple[torch.Tensor, ...]:
        scene = objects.new_tensor(self.probe_.predict_proba(vectors))
        scene_potentials, pair_potentials = (
            compute_lift(counts) ** self.context for counts in (self.scene_counts_, self.pair_counts_)
        )
        chunk_size = max(1, MAX_MESSAGE_ELEMENTS // (objects.shape[1] ** 2 * objects.shape[2]))
        chunks = zip(scene.split(chunk_size), objects.split(chunk_size), strict=True)
        return tuple(
            map(
                torch.cat,
                zip(*(propagate_beliefs(*chunk, scene_potentials, pair_potentials) for chunk in chunks), strict=True),
            )
        )

    def infer_marginals(self, X: Any) -> tuple[torch.Tensor, ...]:
        """Infer the marginal distributions of the scene and its objects.

        Parameters
        ----------
        X : Scenes
            The images.

        Returns
        -------
        tuple[Tensor, ...]
            Log probabilities of the scene, `(images, classes)`, and of the objects, `(images, objects, labels)`.
        """
        return self._run_inference(self.feature.transform(X), self.detector.compute_probabilities(X))

    def compute_class_scores(self, X: Any) -> torch.Tensor:
        return self.infer_marginals(X)[0].cpu()
