from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import scene_lib as sl
from scene_lib.evaluation.claims import FAILS, HOLDS, UNDECIDED, UNTESTABLE, Claim, Effect, get_approximate_range, judge

IMAGE_COUNT = 400


@pytest.fixture(scope="module")
def make_result(rooms):
    """`make_result(mask)` returns a result on two balanced classes that is correct where `mask` is true."""
    base, labels = sl.evaluate("tiny-image", rooms, 1), np.arange(IMAGE_COUNT) % 2
    base = replace(base, classes=["a", "b"], labels=labels, groups=np.arange(IMAGE_COUNT))
    return lambda mask: replace(base, predictions=np.where(mask, labels, 1 - labels)[None])


@pytest.fixture(scope="module")
def make_effect(make_result):
    """`make_effect(wins, losses)` returns an effect of +1 on `wins` images and -1 on `losses` images."""
    indices = np.arange(IMAGE_COUNT)
    return lambda wins, losses: Effect.of((make_result(indices < wins), make_result(indices >= IMAGE_COUNT - losses)))


def get_verdicts(*claims):
    return [judgement.verdict for judgement in judge(claims)]


def test_verdict_depends_on_the_interval_and_the_claimed_range(make_effect):
    cases = [(make_effect(60, 0), HOLDS), (make_effect(0, 60), FAILS), (make_effect(32, 28), UNDECIDED)]
    assert get_verdicts(*(Claim("", "", "", [effect]) for effect, _ in cases)) == [verdict for _, verdict in cases]
    sized_claims = [Claim("", "", "", [make_effect(wins, 0)], get_approximate_range(20)) for wins in (80, 12, 200, 44)]
    assert get_verdicts(*sized_claims, Claim("", "", "no data")) == [HOLDS, FAILS, FAILS, UNDECIDED, UNTESTABLE]


def test_claim_with_several_effects_gets_the_worst_verdict(make_effect):
    assert get_verdicts(Claim("", "", "", [make_effect(60, 0), make_effect(30, 30)])) == [UNDECIDED]
    (judgement,) = judge([Claim("", "", "", [make_effect(60, 0), make_effect(0, 20), make_effect(80, 110)])])
    assert (judgement.verdict, judgement.estimate.value) == (FAILS, pytest.approx(-0.05))


def test_judge_applies_the_bonferroni_correction(make_effect):
    claim = Claim("", "", "", [make_effect(40, 20)])
    assert get_verdicts(claim) == [HOLDS]
    judgement, *_ = judge([claim] * 20)
    differences = claim.effects[0].differences[0]
    expected = stats.ttest_1samp(differences, 0).confidence_interval(1 - 0.05 / 20)
    assert judgement.verdict == UNDECIDED
    np.testing.assert_allclose(judgement.estimate[1:3], expected, atol=2e-4)


def test_effect_interval_is_a_t_interval_when_only_splits_vary(make_result):
    differences = np.array([[0.1], [0.2], [0.4]]).repeat(IMAGE_COUNT, 1)
    expected = stats.ttest_1samp(differences[:, 0], 0).confidence_interval(0.98)
    np.testing.assert_allclose(Effect(differences, make_result(True)).estimate_mean(0.98)[1:3], expected)


def test_judge_controls_the_family_wise_error_rate(make_result):
    rng = np.random.default_rng(0)

    def make_null_claim():
        return Claim("", "", "", [Effect.of(tuple(make_result(rng.random(IMAGE_COUNT) < 0.7) for _ in range(2)))])

    assert (
        np.mean([set(get_verdicts(*(make_null_claim() for _ in range(10)))) != {UNDECIDED} for _ in range(100)]) <= 0.1
    )


def test_effects_average_and_subtract_and_require_the_same_test_images(make_result, make_effect):
    best, half, worst = (make_result(np.arange(IMAGE_COUNT) < count) for count in (IMAGE_COUNT, IMAGE_COUNT // 2, 0))
    assert (Effect.of((best, worst), (best, half)) - make_effect(100, 0)).estimate_mean().value == pytest.approx(0.5)
    with pytest.raises(sl.InputError, match="same images"):
        Effect.of((best, replace(half, predictions=np.where(np.arange(IMAGE_COUNT) < 9, -1, half.predictions))))
