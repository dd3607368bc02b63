"""A Markov random field that makes neighbouring patches agree on the scene (Song et al., 2017).

Each node has observed probabilities, whose square roots form a unit vector `o_i`. Unit vectors `s_i` then minimise

    E = Σ_i ‖s_i - o_i‖² + Σ_(i<j) w_ij ‖s_i - s_j‖²

These are Hellinger distances, so the field preserves what neighbours have in common and suppresses isolated errors.
"""

import torch
from torch.nn.functional import normalize


def build_context_graph(positions: torch.Tensor, scales: torch.Tensor, features: int) -> torch.Tensor:
    """Build the spatial, cross-scale and cross-feature adjacency matrices, each symmetric with mean degree one.

    A patch is connected to its nearest patches at the same scale, to its nearest at the next coarser scale, and to
    itself under every other feature type.

    Parameters
    ----------
    positions : Tensor of shape (patches, 2)
        Patch centres.
    scales : Tensor of shape (patches,)
        Patch sizes.
    features : int
        Number of feature types.

    Returns
    -------
    Tensor of shape (3, nodes, nodes)
        Adjacency matrices over `features * patches` nodes, ordered by feature type first.
    """
    distances, levels = (positions[:, None] - positions).norm(dim=2), scales.unique(return_inverse=True)[1]
    patch_identity, feature_identity = (
        torch.eye(count, device=positions.device) for count in (len(positions), features)
    )

    def connect_nearest(allowed: torch.Tensor) -> torch.Tensor:
        edges = allowed & (distances <= 1.1 * distances.where(allowed, torch.inf).amin(1, keepdim=True) + 1e-6)
        return torch.kron(feature_identity, (edges | edges.T).float().contiguous())

    spatial_edges, scale_edges = (
        connect_nearest((levels[:, None] == levels) & (patch_identity == 0)),
        connect_nearest(levels[:, None] + 1 == levels),
    )
    graphs = torch.stack([spatial_edges, scale_edges, torch.kron(1 - feature_identity, patch_identity)])
    return graphs / graphs.sum(2, keepdim=True).mean(1, keepdim=True).clamp_min(1e-6)


def minimise_field_energy(probabilities: torch.Tensor, links: torch.Tensor, steps: int) -> torch.Tensor:
    """Minimise the field's energy by synchronous fixed-point updates.

    Each node has a self-loop whose weight is its degree, so no update increases the energy.

    Parameters
    ----------
    probabilities : Tensor of shape (images, nodes, classes)
        Observed class probabilities.
    links : Tensor of shape (nodes, nodes)
        Symmetric edge weights.
    steps : int
        Number of iterations.

    Returns
    -------
    Tensor of shape (images, nodes, classes)
        Smoothed class probabilities.
    """
    state = observed = probabilities.sqrt()
    signless_laplacian = links + links.sum(1).diag()
    for _ in range(steps):
        state = normalize(observed + signless_laplacian @ state, dim=2)
    return state.square()
