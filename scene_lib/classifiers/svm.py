"""One-versus-rest support vector machines, solved on the Gram matrix, so the solver's cost is independent of `dim`.

Above `STREAMING_THRESHOLD` rows, the streaming solver minimises the squared hinge loss without a Gram matrix.

The streaming solver reads the rows in blocks. A fold is a pair of training and held-out row indices. Landmarks are the
sampled training rows on which the Nyström approximation of a kernel is built.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import product

import numpy as np
import torch
from sklearn import config_context
from sklearn.svm import SVC

from scene_lib.classifiers.kernels import KERNELS, Kernel
from scene_lib.classifiers.streaming import BLOCK_SIZE, Streaming, compute_squared_hinge, subsample_uniformly
from scene_lib.classifiers.tuning import Fold, compute_balanced_weights
from scene_lib.runtime.errors import InputError
from scene_lib.runtime.workers import map_in_threads

LANDMARK_COUNT, STRIP_ROWS = 2048, 256


def fit_one_versus_rest(gram: np.ndarray, labels: np.ndarray, C: float) -> tuple[np.ndarray, np.ndarray]:
    """Fit one binary SVM per class. New rows are scored by `kernel @ dual + bias`.

    Parameters
    ----------
    gram : np.ndarray
        Gram matrix, `(rows, rows)`.
    labels : np.ndarray
        Class indices, `(rows,)`.
    C : float
        Inverse regularisation strength.

    Returns
    -------
    tuple[np.ndarray, np.ndarray]
        Dual coefficients `(rows, classes)` and biases `(classes,)`.
    """
    class_count = labels.max() + 1
    dual, bias, weights = np.zeros((len(labels), class_count)), np.zeros(class_count), compute_balanced_weights(labels)
    # SVC is deterministic here, but would otherwise seed a new generator for each class.
    rng = np.random.RandomState(0)
    with config_context(assume_finite=True, skip_parameter_validation=True):
        for label in range(class_count):
            svm = SVC(C=C, kernel="precomputed", random_state=rng).fit(gram, labels == label, weights)
            dual[svm.support_, label], bias[label] = svm.dual_coef_[0], svm.intercept_[0]
    return dual, bias


class _SVM(Streaming):
    def _solve_dual(
        self, grams: Mapping[float, torch.Tensor], labels: np.ndarray, folds: list[Fold]
    ) -> tuple[float, torch.Tensor]:
        """Cross-validate `C` and the Gram matrix; return the selected key of `grams` and the dual coefficients."""
        arrays = {key: gram.cpu().double().numpy() for key, gram in grams.items()}

        def score_held_out(setting: tuple[float, float], train: np.ndarray, test: np.ndarray) -> np.ndarray:
            key, C = setting
            dual, bias = fit_one_versus_rest(arrays[key][np.ix_(train, train)], labels[train], C)
            # A NumPy matrix product would start a second thread pool in addition to torch's.
            return (torch.from_numpy(arrays[key][np.ix_(test, train)]) @ torch.from_numpy(dual)).numpy() + bias

        settings = list(product(grams, np.atleast_1d(self.C).tolist()))
        key, self.C_ = self._search_grid(settings, score_held_out, labels, folds)
        dual, self.bias_ = (
            torch.tensor(array, dtype=torch.float32, device=self.mean_.device)
            for array in fit_one_versus_rest(arrays[key], labels, self.C_)
        )
        return key, dual


class LinearSVM(_SVM):
    """One-versus-rest linear SVM: minimises `‖w‖²/2 + C Σ_i max(0, 1 - y_i (w·x_i + b))` for each class.

    Parameters
    ----------
    C : float | Sequence[float]
        Inverse regularisation strength, or the candidates to cross-validate.
    seed : int
        Random seed.

    Attributes
    ----------
    C_ : float
        Selected value of `C`.
    coefficients_ : torch.Tensor
        `(dim, classes)`.
    bias_ : torch.Tensor
        `(classes,)`.
    """

    def __init__(self, C: float | Sequence[float] = (0.01, 0.1, 1.0, 10.0, 100.0), seed: int = 0) -> None:
        self.C = C
        self.seed = seed

    def _fit_exact(self, vectors: torch.Tensor, labels: np.ndarray, folds: list[Fold]) -> None:
        gram = vectors.new_zeros(len(vectors), len(vectors))

        def add_strip(block: torch.Tensor, end: int) -> None:
            # The matrix is symmetric, so each strip of rows stops at the diagonal.
            gram[end - STRIP_ROWS : end, :end] += block[end - STRIP_ROWS : end] @ block[:end].T

        ends = range(STRIP_ROWS, len(gram) + STRIP_ROWS, STRIP_ROWS)[::-1]
        for block in self._iterate_centred_blocks(vectors):
            list(map_in_threads(partial(add_strip, block.div_(self.radius_)), ends))
        _, dual = self._solve_dual({0: gram.tril() + gram.tril(-1).T}, labels, folds)
        self.coefficients_ = (
            torch.cat([dual.T @ block for block in self._iterate_centred_blocks(vectors)], 1).T / self.radius_
        )

    def _fit_streaming(self, vectors: torch.Tensor, labels: np.ndarray, folds: list[Fold]) -> None:
        self.coefficients_ = self._fit_coefficients(
            lambda rows: self._standardise(vectors[rows]), labels, folds, compute_squared_hinge
        )

    def _compute_scores(self, vectors: torch.Tensor) -> torch.Tensor:
        return vectors @ self.coefficients_ + self.bias_


class KernelSVM(_SVM):
    """One-versus-rest kernel SVM.

    Parameters
    ----------
    kernel : str
        "rbf" or, for histograms, "chi2" or "intersection".
    C : float | Sequence[float]
        Inverse regularisation strength, or the candidates to cross-validate.
    gamma : float | Sequence[float]
        Kernel coefficient, or its candidates. It multiplies squared distances whose mean is 2. Unused by
        "intersection".
    seed : int
        Random seed.

    Attributes
    ----------
    support_vectors_ : torch.Tensor
        `(supports, dim)`.
    dual_ : torch.Tensor
        Dual coefficients, `(supports, classes)`.
    C_, gamma_ : float
        Selected values of `C` and `gamma`.
    spread_ : float
        Divisor of the pairwise values: their variance in feature space for histograms, and otherwise 1.
    """

    def __init__(
        self,
        kernel: str = "rbf",
        C: float | Sequence[float] = (0.3, 3.0, 30.0),
        gamma: float | Sequence[float] = (0.25, 0.5, 1.0, 2.0),
        seed: int = 0,
    ) -> None:
        self.kernel = kernel
        self.C = C
        self.gamma = gamma
        self.seed = seed

    def _get_kernel(self) -> Kernel:
        if self.kernel not in KERNELS:
            raise InputError(f"Unknown kernel {self.kernel!r}. Choose from {', '.join(KERNELS)}.")
        return KERNELS[self.kernel]

    def _compute_offset(self, vectors: torch.Tensor) -> torch.Tensor:
        return torch.zeros_like(vectors[0]) if self._get_kernel().histograms else super()._compute_offset(vectors)

    def _fit(self, vectors: torch.Tensor, labels: np.ndarray, folds: list[Fold]) -> None:
        if not np.size(self.gamma) or np.min(self.gamma) <= 0:
            raise InputError(f"gamma must be positive, not {self.gamma!r}.")
        kernel = self._get_kernel()
        pairwise = kernel.compare(vectors, vectors)
        # The lower bound prevents amplification of rounding errors between identical histograms.
        self.spread_ = max(kernel.compute_variance(pairwise), 1e-3) if kernel.histograms else 1.0
        pairwise /= self.spread_
        gammas = np.atleast_1d(self.gamma).tolist() if kernel.exponential else [0.0]
        grams = {gamma: kernel.compute_kernel_values(pairwise, gamma) for gamma in gammas}
        self.gamma_, dual = self._solve_dual(grams, labels, folds)
        is_support = (dual != 0).any(1)
        self.support_vectors_, self.dual_ = vectors[is_support], dual[is_support]

    def _fit_streaming(self, vectors: torch.Tensor, labels: np.ndarray, folds: list[Fold]) -> None:
        """Fit a linear SVM on Nyström features. `gamma` is cross-validated on the landmark rows."""
        landmark_rows = np.union1d(
            subsample_uniformly(np.arange(len(labels)), LANDMARK_COUNT), np.unique(labels, return_index=True)[1]
        )
        landmark_folds = [
            (np.flatnonzero(np.isin(landmark_rows, train)), np.flatnonzero(np.isin(landmark_rows, test)))
            for train, test in folds
        ]
        landmarks, class_count = self._standardise(vectors[landmark_rows]), labels.max() + 1
        self._fit(
            landmarks,
            labels[landmark_rows],
            [fold for fold in landmark_folds if len(set(labels[landmark_rows[fold[0]]])) == class_count],
        )
        self.support_vectors_ = landmarks
        eigenvalues, eigenvectors = (
            factor.to(landmarks) for factor in torch.linalg.eigh(self._evaluate_kernel(landmarks).cpu().double())
        )
        is_significant = eigenvalues > 1e-6 * eigenvalues[-1]
        whitening = eigenvectors[:, is_significant] * eigenvalues[is_significant].rsqrt()
        nystrom_features = vectors.new_empty(len(vectors), whitening.shape[1])
        for block, buffer in zip(vectors.split(BLOCK_SIZE), nystrom_features.split(BLOCK_SIZE), strict=True):
            torch.mm(self._evaluate_kernel(self._standardise(block)), whitening, out=buffer)
        feature_mean = nystrom_features.mean(0)
        coefficients = self._fit_coefficients(
            nystrom_features.sub_(feature_mean).__getitem__, labels, folds, compute_squared_hinge
        )
        self.dual_, self.bias_ = whitening @ coefficients, self.bias_ - feature_mean @ coefficients

    def _evaluate_kernel(self, vectors: torch.Tensor) -> torch.Tensor:
        """Return the kernel between `vectors` and the support vectors, `(rows, supports)`."""
        kernel = self._get_kernel()
        return kernel.compute_kernel_values(kernel.compare(vectors, self.support_vectors_) / self.spread_, self.gamma_)

    def _compute_scores(self, vectors: torch.Tensor) -> torch.Tensor:
        return self._evaluate_kernel(vectors) @ self.dual_ + self.bias_
