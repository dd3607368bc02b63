"""Multi-label classification, on images spliced from pairs of single-label test images.

`Halves` contains a frozen network's features of the training and test images, as one `Half` each. `Scores` maps each
variant's name to a `Score`, a metric that can be bootstrapped over test images.
"""

import numpy as np
import torch
from torch.nn.functional import avg_pool2d

from scene_lib.applications.scores import Score
from scene_lib.data.scene import Scene
from scene_lib.data.scenes import Scenes
from scene_lib.encoders.normalise import normalise_vectors
from scene_lib.features.backbone import NetworkPass, resize_to_square
from scene_lib.features.extraction import extract_all
from scene_lib.open_problems.halves import Halves, Scores, fit_probe


def splice_images(first: Scene, second: Scene, image_size: int, vertical_seam: bool) -> np.ndarray:
    """Join half of `first` to the opposite half of `second`.

    Parameters
    ----------
    first : Scene
        Source of the left or top half.
    second : Scene
        Source of the right or bottom half.
    image_size : int
        Output size, in pixels.
    vertical_seam : bool
        Whether to join left and right, rather than top and bottom.

    Returns
    -------
    np.ndarray
        Pixels, `(image_size, image_size, 3)`.
    """
    mask = np.arange(image_size) < image_size // 2
    return np.where(
        mask[None, :, None] if vertical_seam else mask[:, None, None],
        resize_to_square(first, image_size),
        resize_to_square(second, image_size),
    )


def evaluate_multi_label(halves: Halves) -> Scores:
    """Compare global pooling with each class's maximum probability over sliding windows.

    Parameters
    ----------
    halves : Halves
        Training and test features.

    Returns
    -------
    Scores
        Top-2 recall of each variant on the spliced images.
    """
    train, test, feature = halves
    pairs = np.random.RandomState(0).permutation(len(test.labels))[: len(test.labels) // 2 * 2].reshape(-1, 2)
    pairs = pairs[test.labels[pairs[:, 0]] != test.labels[pairs[:, 1]]]
    images = Scenes(
        splice_images(test.scenes[first], test.scenes[second], feature.size, row % 2 == 0)
        for row, (first, second) in enumerate(pairs)
    )
    maps = extract_all(images, NetworkPass(feature.get_weights(), feature.size, ["map"]), "map").permute(0, 3, 1, 2)
    classifier = fit_probe(train.vectors, train.labels)

    def compute_recall(window_size: int) -> Score:
        vectors = normalise_vectors(avg_pool2d(maps, window_size, 1).permute(0, 2, 3, 1).flatten(0, 2))
        max_probabilities = torch.from_numpy(classifier.predict_proba(vectors)).unflatten(0, (len(maps), -1)).amax(1)
        return Score.mean_of(
            (max_probabilities.topk(2).indices.numpy()[:, :, None] == test.labels[pairs][:, None]).any(1).mean(1)
        )

    return {
        "The whole picture": compute_recall(maps.shape[2]),
        "The best window": compute_recall(-(-maps.shape[2] // 2)),
    }
