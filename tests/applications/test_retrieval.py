import numpy as np
import pytest
import torch
from sklearn.metrics import average_precision_score

import scene_lib as sl
from scene_lib.applications import retrieval
from scene_lib.applications.scores import Score, format_score_table

BACKBONE = "random:test_resnet"


@pytest.mark.parametrize("seed", range(10))
def test_average_precision_matches_sklearn_with_ties(seed):
    rng = np.random.default_rng(seed)
    scores, relevant = rng.integers(0, 2 + 3 * seed, 30).astype(float), rng.permutation(30) < 1 + seed
    assert retrieval.compute_average_precision(scores, relevant) == pytest.approx(
        average_precision_score(relevant, scores)
    )


@pytest.mark.parametrize(
    "search",
    [
        retrieval.neural_codes(BACKBONE, "stage:1"),
        retrieval.neural_codes(BACKBONE, dimensions=4),
        retrieval.orderless_codes(BACKBONE, size=64, sizes=(64, 96), dimensions=8, words=4),
        retrieval.sub_patches(BACKBONE, 128, 8),
        retrieval.learned_similarity(BACKBONE),
    ],
)
def test_search_outperforms_random_order(search, rooms):
    random_score = retrieval.evaluate_retrieval(retrieval.RandomOrder(), rooms)
    assert (retrieval.evaluate_retrieval(search, rooms) - random_score).interval()[0] > 0


def test_evaluate_retrieval_excludes_the_query(noise):
    scenes = noise(["a", "b"] * 40, train=0.5)
    search = retrieval.CosineSearch(sl.create_method("tiny-image")[:1])
    assert retrieval.evaluate_retrieval(search, scenes).value < 0.58


def test_neural_codes_have_requested_dimensions(rooms):
    assert retrieval.neural_codes(BACKBONE, dimensions=4).fit(rooms).description_.transform(rooms).shape[1] == 4


def test_sub_patch_similarity_is_position_invariant():
    images = torch.nn.functional.normalize(torch.randn(3, 5, 8), dim=2)
    queries = images[:2, torch.tensor([3, 0, 4])]
    similarities = retrieval.sub_patches()._compute_similarities(queries, images)
    expected = [[-torch.cdist(query, image).amin(1).mean() for image in images] for query in queries]
    np.testing.assert_allclose(similarities, expected, atol=1e-3)
    assert similarities.argmax(1).tolist() == [0, 1]


def test_triplet_projection_suppresses_uninformative_direction():
    labels = torch.arange(400) % 2
    vectors = torch.stack([0.3 * (2 * labels - 1), *torch.randn(6, 400)], 1)
    projected = retrieval.TripletProjection(rate=0.03).fit(vectors[:200], labels[:200].numpy()).transform(vectors[200:])

    def compute_precision(points):
        return retrieval.compute_average_precision(
            torch.cosine_similarity(points[:1], points).numpy(), labels[200:].numpy() == 0
        )

    assert compute_precision(projected) > 0.95 > 0.75 > compute_precision(vectors[200:])


def test_bootstrap_interval_is_paired_and_matches_normal_approximation():
    values = np.random.default_rng(0).normal(size=400)
    low, high = Score.mean_of(values).interval()
    assert high - low == pytest.approx(2 * 1.96 / 20, rel=0.15)
    scores = {"base": Score.mean_of(values), "better": Score.mean_of(values + 0.01)}
    assert "+1.0 (+1.0 to +1.0)" in str(format_score_table(scores, "mAP", "", 0))
