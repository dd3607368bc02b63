"""Approximate nearest neighbours in O(n log n) time, from one random partition tree.

A descriptor is a vector that describes an image or a patch. The tree's root contains all descriptors. Each node
divides its own among branches by k-means on a random sample, until a node has at most `LEAF_SIZE` and is a leaf.
Descriptors are compared only within a leaf, so neighbours in different leaves are missed.

A component is a set of images that are already known to be near-duplicates, and need no further comparison.
"""

from collections.abc import Iterator

import numpy as np

# `CHUNK_SIZE` is the number of descriptors that are converted to float32 at once, which bounds the memory.
LEAF_SIZE, MAX_BRANCH_COUNT, CHUNK_SIZE = 384, 64, 16_384


def find_neighbours(
    descriptors: np.ndarray, components: np.ndarray, min_similarity: float, random: np.random.RandomState
) -> np.ndarray:
    """Pair each descriptor with the most similar one of another component in its leaf of a random tree.

    Parameters
    ----------
    descriptors : ndarray of shape (count, dim)
        int8, of norm 127.
    components : ndarray of shape (count,)
        The component of each descriptor's image. Descriptors of one component are never paired.
    min_similarity : float
        The cosine similarity that a pair must exceed.
    random : numpy.random.RandomState
        Draws the tree. Another tree finds some of the neighbours that this one misses.

    Returns
    -------
    ndarray of shape (pair_count, 2)
        Row indices into `descriptors`.
    """
    pairs = [np.empty((0, 2), int)]
    for leaf in _iterate_leaves(descriptors, random):
        vectors, leaf_components = descriptors[leaf].astype(np.float32), components[leaf]
        similarities = vectors @ vectors.T.copy()
        np.putmask(similarities, leaf_components[:, None] == leaf_components, 0)
        nearest = similarities.argmax(1)
        is_similar = similarities[np.arange(len(leaf)), nearest] > min_similarity * 127**2
        pairs.append(np.stack([leaf[is_similar], leaf[nearest[is_similar]]], 1))
    return np.concatenate(pairs)


def _iterate_leaves(descriptors: np.ndarray, random: np.random.RandomState) -> Iterator[np.ndarray]:
    """Yield the row indices of each leaf. A node assigns its rows to the nearest of a few centroids."""
    nodes = [np.arange(len(descriptors))]
    while nodes:
        node = nodes.pop()
        if len(node) <= LEAF_SIZE:
            if len(node) > 1:
                yield node
            continue
        branch_count = min(MAX_BRANCH_COUNT, 2 * len(node) // LEAF_SIZE)
        centroids = _fit_centroids(descriptors[random.choice(node, 24 * branch_count)], branch_count)
        chunks = np.split(node, range(CHUNK_SIZE, len(node), CHUNK_SIZE))
        branches = np.concatenate([(descriptors[chunk].astype(np.float32) @ centroids.T).argmax(1) for chunk in chunks])
        sizes = np.bincount(branches)
        if sizes.max() > 0.9 * len(node):
            # No centroid separates equal descriptors. Halving the branch bounds the depth of the tree.
            largest = np.flatnonzero(branches == sizes.argmax())
            branches[random.permutation(largest)[::2]] = len(sizes)
            sizes = np.bincount(branches)
        nodes += np.split(node[np.argsort(branches.astype(np.uint8), kind="stable")], sizes.cumsum()[:-1])


def _fit_centroids(sample: np.ndarray, count: int) -> np.ndarray:
    """Run two iterations of spherical k-means from the first `count` rows of `sample`."""
    vectors = sample.astype(np.float32)
    centroids = vectors[:count]
    for _ in range(2):
        centroids = np.eye(count, dtype=np.float32)[(vectors @ centroids.T).argmax(1)].T @ vectors
        centroids /= np.maximum(np.linalg.norm(centroids, axis=1, keepdims=True), 1)
    return centroids
