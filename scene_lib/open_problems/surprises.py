"""Distribution shift: corrupted, adversarial and open-set test images.

`Halves` contains a frozen network's features of the training and test images, as one `Half` each. A probe is logistic
regression on those features. `Scores` maps each variant's name to a `Score`, a metric that can be bootstrapped over
test images.
"""

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch.nn.functional import cross_entropy

from scene_lib.applications.scores import Score
from scene_lib.classifiers import LogisticRegression
from scene_lib.data.scenes import Scenes
from scene_lib.data.views import Noisy
from scene_lib.encoders.normalise import normalise_vectors
from scene_lib.features.backbone import GlobalFeature, NetworkPass
from scene_lib.open_problems.halves import Half, Halves, Scores, fit_probe


def _fit_augmented_probe(halves: Halves, perturbed: Scenes) -> LogisticRegression:
    """Fit a linear probe on the training images and their `perturbed` copies."""
    train = halves.train
    labels, groups = (np.tile(array, 2) for array in (train.labels, train.scenes.groups))
    return fit_probe(torch.cat([train.vectors, halves.extract_features(perturbed)]), labels, groups)


def evaluate_corruption(halves: Halves, noise: float = 25) -> tuple[Scores, Scores]:
    """Evaluate robustness to Gaussian noise, with and without noise augmentation.

    Parameters
    ----------
    halves : Halves
        Training and test features.
    noise : float
        Standard deviation, in grey levels.

    Returns
    -------
    tuple[Scores, Scores]
        Accuracies on noisy images and on clean images.
    """
    train, test, _ = halves
    noisy_train, noisy_test = (Scenes(Noisy.of(scene, sigma=noise) for scene in half.scenes) for half in (train, test))
    probes = {
        "Clean training": fit_probe(train.vectors, train.labels),
        "With noisy copies": _fit_augmented_probe(halves, noisy_train),
    }
    noisy_scores, clean_scores = (
        {name: test.compute_accuracy(classifier.predict(vectors)) for name, classifier in probes.items()}
        for vectors in (halves.extract_features(noisy_test), test.vectors)
    )
    return noisy_scores, clean_scores


def run_pgd_attack(
    half: Half, feature: GlobalFeature, classifier: LogisticRegression, levels: int, steps: int
) -> Scenes:
    """Create adversarial images by projected gradient ascent with integer steps (Madry et al., 2018).

    Parameters
    ----------
    half : Half
        Images to perturb.
    feature : GlobalFeature
        Feature extractor.
    classifier : LogisticRegression
        Probe whose loss is maximised.
    levels : int
        L∞ bound on the perturbation, in grey levels out of 255.
    steps : int
        Number of gradient steps.

    Returns
    -------
    Scenes
        The resized, perturbed images.
    """
    extractor, images = NetworkPass(feature.get_weights(), feature.size, ["embedding"]), []
    extractor.load_model()
    for start in range(0, len(half.labels), 8):
        clean = extractor.read_batch(half.scenes.items[start : start + 8]).to(extractor.device, torch.float32)
        pixels, targets = clean.clone(), torch.tensor(half.labels[start : start + 8], device="cpu")
        for _ in range(steps):
            vectors = normalise_vectors(extractor.compute_outputs(pixels.requires_grad_())["embedding"].float())
            (gradient,) = torch.autograd.grad(cross_entropy(classifier.compute_class_scores(vectors), targets), pixels)
            updated = pixels.detach() + -(-levels // steps) * gradient.sign()
            pixels = updated.clamp(clean - levels, clean + levels).clamp(0, 255)
        images += list(pixels.byte().cpu().numpy())
    return Scenes(images)


def evaluate_adversarial(halves: Halves, levels: int = 1, steps: int = 2) -> tuple[Scores, Scores]:
    """Evaluate adversarial training of the probe on a frozen network.

    Parameters
    ----------
    halves : Halves
        Training and test features.
    levels : int
        L∞ bound on the perturbation, in grey levels out of 255.
    steps : int
        Number of gradient steps.

    Returns
    -------
    tuple[Scores, Scores]
        Accuracies under an adaptive attack on each probe, and under the attack on the baseline, which overestimates
        robustness.
    """
    train, test, feature = halves
    baseline = fit_probe(train.vectors, train.labels)
    probes = {
        "Clean training": baseline,
        "With attacked copies": _fit_augmented_probe(halves, run_pgd_attack(train, feature, baseline, levels, steps)),
    }
    adversarial_vectors = {
        name: halves.extract_features(run_pgd_attack(test, feature, classifier, levels, steps))
        for name, classifier in probes.items()
    }
    adaptive_scores = {
        name: test.compute_accuracy(classifier.predict(adversarial_vectors[name]))
        for name, classifier in probes.items()
    }
    return adaptive_scores, {
        name: test.compute_accuracy(classifier.predict(adversarial_vectors["Clean training"]))
        for name, classifier in probes.items()
    }


def evaluate_open_set(halves: Halves, rounds: int = 3) -> Scores:
    """Compare maximum probability with nearest-neighbour similarity (Sun et al., 2022) for open-set detection.

    Parameters
    ----------
    halves : Halves
        Training and test features.
    rounds : int
        Number of class subsets, each withheld from training in turn.

    Returns
    -------
    Scores
        Mean ROC AUC of each variant.
    """
    (train, test, _), trials = halves, []
    for unknown_classes in np.array_split(np.random.RandomState(0).permutation(halves.classes), rounds):
        rows = np.flatnonzero(~np.isin(train.labels, unknown_classes)).tolist()
        max_probability = fit_probe(train.vectors[rows], train.labels[rows]).predict_proba(test.vectors).max(1)
        max_similarity = (test.vectors @ train.vectors[rows].T).amax(1).cpu().numpy()
        trials.append((~np.isin(test.labels, unknown_classes), max_probability, max_similarity))

    def compute_auc(score_index: int) -> Score:
        def compute_metric(counts: np.ndarray) -> float:
            return float(
                np.mean([roc_auc_score(trial[0], trial[score_index], sample_weight=counts) for trial in trials])
            )

        return Score(len(test.labels), compute_metric)

    return {"Top probability": compute_auc(1), "Nearest training image": compute_auc(2)}
