"""k-nearest-neighbour search for small k."""

import torch

from scene_lib.encoders.kmeans import compute_chunk_size, find_row_minima


def find_k_nearest(points: torch.Tensor, centres: torch.Tensor, neighbour_count: int) -> torch.Tensor:
    """Find each point's nearest centres by repeated argmin, which is faster than sorting for few neighbours.

    Parameters
    ----------
    points : Tensor of shape (points, dim)
        Input vectors.
    centres : Tensor of shape (centres, dim)
        Cluster centres.
    neighbour_count : int
        Number of centres per point.

    Returns
    -------
    Tensor of shape (points, neighbour_count)
        Centre indices, nearest first.
    """
    squared_norms, chunk_indices = centres.square().sum(1), []
    for chunk in points.split(compute_chunk_size(points, len(centres))):
        distances, columns = torch.addmm(squared_norms, chunk, centres.T, alpha=-2), []
        for _ in range(neighbour_count):
            columns.append(find_row_minima(distances)[1][:, None])
            distances.scatter_(1, columns[-1], torch.inf)
        chunk_indices.append(torch.cat(columns, 1))
    return torch.cat(chunk_indices)
