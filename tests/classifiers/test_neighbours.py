import numpy as np
from sklearn.neighbors import KNeighborsClassifier

from scene_lib.classifiers.neighbours import NearestNeighbour


def test_nearest_neighbour_matches_sklearn():
    rng = np.random.default_rng(0)
    train, test = rng.normal(5, 1, (2, 80, 6))
    labels = rng.choice(["a", "b", "c"], 80)
    expected = KNeighborsClassifier(1).fit(train, labels).predict(test)
    np.testing.assert_array_equal(NearestNeighbour().fit(train, labels).predict(test), expected)


def test_nearest_neighbour_calibrates_on_held_out_rows():
    rng = np.random.default_rng(0)
    labels = np.arange(200) % 2
    noise = rng.normal(size=(200, 4))

    def compute_confidence(vectors):
        return NearestNeighbour().fit(vectors[:100], labels[:100]).predict_proba(vectors[100:]).max(1).mean()

    assert compute_confidence(noise) < 0.65
    assert compute_confidence(noise + 4 * labels[:, None]) > 0.9


def test_nearest_neighbour_fits_one_row_per_class():
    assert NearestNeighbour().fit([[0.0], [1.0]], ["a", "b"]).predict([[0.4], [0.6]]).tolist() == ["a", "b"]
