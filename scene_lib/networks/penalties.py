"""The loss terms of the regularisers, as pure functions."""

import torch
from torch.nn.functional import kl_div, normalize, one_hot


def compute_triplet_loss(features: torch.Tensor, labels: torch.Tensor, margin: float) -> torch.Tensor:
    """Compute the mean of `max(0, margin + d(a, p) - d(a, n))` over all triplets in a batch.

    `p` is another image of the class of the anchor `a`, `n` is an image of another class, and `d` is the squared
    distance between L2-normalised features.

    Parameters
    ----------
    features : Tensor of shape (batch, dim)
        Feature vectors.
    labels : Tensor of shape (batch,)
        Class indices.
    margin : float
        Amount by which `d(a, n)` should exceed `d(a, p)`.

    Returns
    -------
    Tensor
        The scalar loss; zero if the batch contains no triplet.
    """
    unit_features, same_class = normalize(features.float(), dim=1), labels[:, None] == labels
    distances = 2 - 2 * (unit_features @ unit_features.T).float()
    is_positive_pair = same_class & ~torch.eye(len(labels), dtype=torch.bool, device=labels.device)
    valid = is_positive_pair[..., None] & ~same_class[:, None]
    return ((margin + distances[..., None] - distances[:, None]).relu() * valid).sum() / valid.sum().clamp_min(1)


def compute_hinge_losses(scores: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Compute the multi-class hinge loss `Σ_{c ≠ y} max(0, 1 - s_y + s_c) / classes`.

    Parameters
    ----------
    scores : Tensor of shape (batch, classes)
        Class scores `s`.
    labels : Tensor of shape (batch,)
        Class indices.

    Returns
    -------
    Tensor of shape (batch,)
        The loss of each image.
    """
    # torch's `multi_margin_loss` computes the same, but has no MPS kernel.
    scores, is_target = scores.float(), one_hot(labels, scores.shape[1]).bool()
    target_scores = scores.where(is_target, 0).sum(1, keepdim=True)
    return (1 - target_scores + scores).relu().masked_fill(is_target, 0).mean(1)


def compute_label_consistency_losses(features: torch.Tensor, labels: torch.Tensor, class_count: int) -> torch.Tensor:
    """Compute the squared distance between each feature and the ideal code of its class, both L2-normalised.

    The ideal code of class `c` is one in the units `j` with `j mod class_count = c`, and zero elsewhere.

    Parameters
    ----------
    features : Tensor of shape (batch, dim)
        Feature vectors.
    labels : Tensor of shape (batch,)
        Class indices.
    class_count : int
        Number of classes.

    Returns
    -------
    Tensor of shape (batch,)
        The label-consistency loss of each image.
    """
    unit_classes = torch.arange(features.shape[1], device=labels.device) % class_count
    ideal_codes = one_hot(unit_classes, class_count).T.float()[labels]
    return (normalize(features.float(), dim=1) - normalize(ideal_codes, dim=1)).square().sum(1)


def compute_cluster_distances(features: torch.Tensor, centres: torch.Tensor) -> torch.Tensor:
    """Compute the squared distance between each feature and its nearest centre, both L2-normalised.

    Parameters
    ----------
    features : Tensor of shape (batch, dim)
        Feature vectors.
    centres : Tensor of shape (batch, clusters, dim)
        The candidate centres of each image.

    Returns
    -------
    Tensor of shape (batch,)
        The clustering loss of each image.
    """
    return (normalize(features.float(), dim=1)[:, None] - normalize(centres, dim=2)).square().sum(2).amin(1)


def compute_soft_label_loss(scores: torch.Tensor, teacher_scores: torch.Tensor) -> torch.Tensor:
    """Compute the distillation loss `KL(softmax(teacher_scores) ‖ softmax(scores))`.

    Parameters
    ----------
    scores : Tensor of shape (batch, classes)
        The student's logits.
    teacher_scores : Tensor of shape (batch, classes)
        The teacher's logits.

    Returns
    -------
    Tensor
        The scalar mean over the batch.
    """
    return kl_div(scores.float().log_softmax(1), teacher_scores.log_softmax(1), reduction="batchmean", log_target=True)
