import numpy as np
import pytest
import torch
from sklearn.decomposition import LatentDirichletAllocation

from scene_lib.encoders.topics import Topics, infer_topics
from scene_lib.runtime.errors import InputError


@pytest.fixture(scope="module")
def corpus():
    """Word counts, and the three topics and the proportions that they were drawn from."""
    rng = np.random.default_rng(0)
    topics, proportions = rng.dirichlet(np.full(30, 0.2), 3), rng.dirichlet(np.full(3, 0.5), 60)
    return rng.multinomial(200, proportions @ topics), topics, proportions


def test_infer_topics_matches_scikit_learn(corpus):
    counts = corpus[0]
    reference = LatentDirichletAllocation(3, doc_topic_prior=0.5, max_iter=3, random_state=0).fit(counts)
    reference.set_params(mean_change_tol=0, max_doc_update_iter=30)
    actual = infer_topics(torch.tensor(counts).float(), torch.tensor(reference.components_).float(), 0.5, 30)
    np.testing.assert_allclose(actual / actual.sum(1, keepdim=True), reference.transform(counts), atol=1e-4)


def test_topics_recovers_the_generating_topics_and_proportions(corpus):
    counts, topics, proportions = corpus
    model = Topics(3, prior=0.5, rounds=100).fit(counts)
    assert model.topic_words_.sum() == pytest.approx(counts.sum() + 0.5 * 3 * 30, rel=1e-4)
    learned = (model.topic_words_ / model.topic_words_.sum(1, keepdim=True)).numpy()
    order = np.abs(topics[:, None] - learned).sum(2).argmin(1)
    assert np.abs(topics - learned[order]).sum(1).max() < 0.2
    assert np.abs(model.transform(counts).numpy()[:, order] - proportions).mean() < 0.05


@pytest.mark.parametrize("prior", [1e-3, 1])
def test_topics_is_finite_for_unseen_words_and_empty_images(corpus, prior):
    model = Topics(4, prior, rounds=5).fit(np.pad(corpus[0], ((0, 1), (0, 1))))
    empty, unseen = model.transform(np.outer([0, 1000], np.arange(31) == 30))
    assert empty.tolist() == pytest.approx([0.25] * 4)
    assert unseen.sum() == pytest.approx(1)


def test_topics_rejects_negative_counts_and_a_zero_prior():
    with pytest.raises(InputError, match="negative"):
        Topics(2).fit(-np.eye(3))
    with pytest.raises(InputError, match="prior"):
        Topics(2, prior=0).fit(np.eye(3))
