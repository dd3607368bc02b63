"""The sets of near-duplicates among many signatures, in near-linear time and memory.

A signature is one image's summary from `compute_signature`: a grey thumbnail, keypoints (the positions and scales of
blobs) and a local descriptor (a vector) for each keypoint. A global descriptor describes the whole thumbnail.

Every image starts in its own set, or component. Each pass has three steps, for both kinds of descriptor:

1. `find_neighbours` builds a random partition tree, which clusters the descriptors recursively, and compares only
   those in the same leaf (final cluster). Another pass builds another tree, and finds pairs that this one separated.
2. Similar descriptors give a candidate: two image indices, and an approximate affine map between their thumbnails.
3. `measure_agreement` verifies the candidate. If it is a near-duplicate, the two images' sets are merged.

A candidate's evidence is an integer that encodes why it was proposed: the relative orientation for a global match, or
the rounded-down log2 of the number of consistent keypoint matches for a local one. A rejected pair is verified again
only with different evidence, which may give a better initial map.
"""

from collections.abc import Iterator

import cv2
import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from scene_lib.data.duplicates.alignment import measure_agreement
from scene_lib.data.duplicates.neighbours import find_neighbours
from scene_lib.data.duplicates.signature import (
    DESCRIPTOR_SIZE,
    KEYPOINT_COUNT,
    PATCH_SIZE,
    THUMBNAIL_SIZE,
    describe_patches,
)
from scene_lib.runtime.progress import show_progress

# Passes over all images; the limit on further passes over samples of the sets; and the images sampled from each set.
TREE_COUNT, MAX_MERGE_PASSES, SAMPLES_PER_SET = 5, 12, 4
# Cosine similarities of descriptors.
MIN_LOCAL_SIMILARITY, MIN_GLOBAL_SIMILARITY = 0.8, 0.75
# In one pass and for one kind of descriptor, a candidate is skipped once both its images have been in this many.
# This bounds the work where thousands of images look alike.
MAX_CANDIDATES = 2

# Two image indices, and the `(2, 3)` affine map from the first thumbnail's pixel coordinates to the second's.
Candidate = tuple[int, int, np.ndarray]


def find_duplicate_sets(signatures: np.ndarray) -> np.ndarray:
    """Find the connected components of the relation "is a near-duplicate of".

    Parameters
    ----------
    signatures : ndarray of shape (image_count,) and dtype `SIGNATURE`
        The concatenated results of `compute_signature`.

    Returns
    -------
    ndarray of shape (image_count,)
        For each image, the lowest index in its set: its own if it has no near-duplicate.
    """
    search = _Search(signatures)
    for _ in show_progress(range(TREE_COUNT), label="Finding duplicates", unit="pass"):
        search.run_pass(np.arange(len(signatures)))
    # A large set fills whole leaves, so its members are never compared with those of another large set. With only a
    # few samples of each set, members of both fit in one leaf.
    for _ in range(MAX_MERGE_PASSES):
        if not search.run_pass(search.sample_sets()):
            break
    _, first_indices, inverse = np.unique(search.get_components(), return_index=True, return_inverse=True)
    return first_indices[inverse]


class _Search:
    """The state between passes. Each pass draws new trees, and looks for neighbours outside an image's current set."""

    def __init__(self, signatures: np.ndarray) -> None:
        self.signatures = signatures
        self.random = np.random.RandomState(0)
        self.sets = DisjointSet(range(len(signatures)))
        # (lower image index, higher image index, evidence) of each verified candidate.
        self.tested: set[tuple[int, int, int]] = set()
        # Pairs of keypoint indices, each of which is image_index * KEYPOINT_COUNT + row.
        self.matches = np.empty((0, 2), int)
        self.orientations, self.global_descriptors = _describe_orientations(signatures["thumbnail"])

    def get_components(self) -> np.ndarray:
        """Return `(image_count,)` set identifiers: for each image, the index of its set's representative."""
        return np.array([self.sets[index] for index in range(len(self.signatures))], np.int32)

    def sample_sets(self) -> np.ndarray:
        """Draw a few image indices from each set of two or more."""
        sets = [sorted(members) for members in self.sets.subsets() if len(members) > 1]
        return np.array(
            [index for members in sets for index in self.random.permutation(members)[:SAMPLES_PER_SET]], int
        )

    def run_pass(self, images: np.ndarray) -> bool:
        """Link near-duplicates among the indices `images`, and return whether any sets merged."""
        set_count, thumbnails = self.sets.n_subsets, self.signatures["thumbnail"]
        for propose in (self._propose_global, self._propose_local):
            for first, second, transform in propose(images):
                if measure_agreement(thumbnails[first], thumbnails[second], transform).is_duplicate:
                    self.sets.merge(first, second)
        return self.sets.n_subsets < set_count

    def _select_untested(self, pairs: np.ndarray, evidence: np.ndarray) -> Iterator[int]:
        """Yield the rows of `pairs` to verify. A pair is verified again only for another value of `evidence`."""
        counts = [0] * len(self.signatures)
        for row, (first, second, value) in enumerate(np.column_stack([pairs, evidence]).tolist()):
            key = (min(first, second), max(first, second), value)
            has_budget = min(counts[first], counts[second]) < MAX_CANDIDATES
            if has_budget and key not in self.tested and not self.sets.connected(first, second):
                self.tested.add(key)
                counts[first] += 1
                counts[second] += 1
                yield row

    def _propose_global(self, images: np.ndarray) -> Iterator[Candidate]:
        """Propose images whose global descriptors match, at any multiple of 90 degrees, mirrored or not."""
        count = len(self.orientations)
        descriptors = self.global_descriptors[images].reshape(-1, DESCRIPTOR_SIZE)
        components = self.get_components()[images].repeat(count)
        indices, views = np.divmod(find_neighbours(descriptors, components, MIN_GLOBAL_SIMILARITY, self.random), count)
        pairs = images[indices]
        transforms = (self.orientations @ np.linalg.inv(self.orientations)[:, None])[:, :, :2]
        # Negative, so that no index of a relative orientation equals the evidence of a local match.
        evidence = -1 - np.unique(transforms.reshape(-1, 6).round(), axis=0, return_inverse=True)[1].reshape(
            count, count
        )
        for row in self._select_untested(pairs, evidence[views[:, 0], views[:, 1]]):
            yield int(pairs[row, 0]), int(pairs[row, 1]), transforms[views[row, 0], views[row, 1]]

    def _propose_local(self, images: np.ndarray) -> Iterator[Candidate]:
        """Propose images with several matching keypoints that agree on one scale and translation."""
        matches = self._update_matches(images)
        pairs, rows = np.divmod(matches, KEYPOINT_COUNT)
        source, target = self.signatures["keypoints"][pairs, rows].transpose(1, 0, 2)
        scales = target[:, 2:] / source[:, 2:]
        # Matches are sorted by pair. Each is compared with the two before it.
        is_consistent = np.zeros(len(matches), bool)
        for lag in (1, 2):
            source_offsets, target_offsets = (points[lag:, :2] - points[:-lag, :2] for points in (source, target))
            errors = np.linalg.norm(target_offsets - source_offsets * (scales[lag:] + scales[:-lag]) / 2, axis=1)
            distances = np.linalg.norm(target_offsets, axis=1)
            agrees = (pairs[lag:] == pairs[:-lag]).all(1) & (np.abs(scales[lag:] / scales[:-lag] - 1).max(1) < 0.2)
            agrees &= (distances > 4) & (errors < 1 + 0.12 * distances)
            is_consistent[lag:] |= agrees
            is_consistent[:-lag] |= agrees
        pairs, source, target, scales = (values[is_consistent] for values in (pairs, source, target, scales))
        _, starts, counts = np.unique(pairs @ [len(self.signatures), 1], return_index=True, return_counts=True)
        order = np.argsort(-counts, kind="stable")
        starts, counts = starts[order], counts[order]
        for row in self._select_untested(pairs[starts], np.log2(counts).astype(int)):
            span = slice(starts[row], starts[row] + counts[row])
            transform = _fit_transform(source[span, :2], target[span, :2], scales[span])
            yield int(pairs[starts[row], 0]), int(pairs[starts[row], 1]), transform

    def _update_matches(self, images: np.ndarray) -> np.ndarray:
        """Add one tree's matches, and return those of the image pairs that have several, sorted by pair."""
        components = self.get_components()
        positions, rows = np.nonzero(self.signatures["keypoints"][images, :, 3])
        image_indices = images[positions]
        descriptors = self.signatures["descriptors"][image_indices, rows]
        neighbours = find_neighbours(descriptors, components[image_indices], MIN_LOCAL_SIMILARITY, self.random)
        matches = np.concatenate([self.matches, np.sort((image_indices * KEYPOINT_COUNT + rows)[neighbours], axis=1)])
        first, second = (matches // KEYPOINT_COUNT).T
        pair_keys = first * len(components) + second
        _, order = np.unique(pair_keys * KEYPOINT_COUNT**2 + matches % KEYPOINT_COUNT @ [KEYPOINT_COUNT, 1], True)
        order = order[(components[first] != components[second])[order]]
        self.matches = matches[order]
        _, counts = np.unique(pair_keys[order], return_counts=True)
        return self.matches[(counts > 1).repeat(counts)]


def _describe_orientations(thumbnails: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the `(8, 3, 3)` maps from each rotated or mirrored view to its thumbnail, and all views' descriptors."""
    patches = np.empty((len(thumbnails), PATCH_SIZE, PATCH_SIZE), np.float32)
    for patch, thumbnail in zip(patches, thumbnails, strict=True):
        patch[:] = cv2.resize(thumbnail.astype(np.float32), patch.shape, interpolation=cv2.INTER_AREA)
    last = THUMBNAIL_SIZE - 1
    rotation, mirror = (
        np.array([[0.0, -1, last], [1, 0, 0], [0, 0, 1]]),
        np.array([[-1, 0, last], [0, 1, 0], [0, 0, 1]]),
    )
    transforms, descriptors = [], []
    for turn_count in range(4):
        rotated, transform = np.rot90(patches, turn_count, (1, 2)), np.linalg.matrix_power(rotation, turn_count)
        transforms += [transform, transform @ mirror]
        descriptors += [describe_patches(rotated), describe_patches(rotated[:, :, ::-1])]
    return np.stack(transforms), np.stack(descriptors, 1)


def _fit_transform(source: np.ndarray, target: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Fit a scale and translation for each axis to `(count, 2)` points, with the keypoints' own scales as a prior."""
    prior, prior_weight = np.sort(scales, axis=0)[len(scales) // 2], 100
    is_inlier = scales[:, 0] * prior[0] > 0
    source, target = source[is_inlier], target[is_inlier]
    centred = source - source.mean(0)
    scale = ((centred * target).sum(0) + prior_weight * prior) / ((centred**2).sum(0) + prior_weight)
    return np.column_stack([np.diag(scale), target.mean(0) - scale * source.mean(0)])
