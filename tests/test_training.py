import pytest
import torch
from torch import nn

import scene_lib as sl
from scene_lib import training
from scene_lib.runtime import settings
from scene_lib.runtime.devices import create_generator, seed_global_generators
from scene_lib.runtime.stopwatch import ColdStopwatch
from scene_lib.training import Group, Trainer

POINTS = torch.randn(40, 3, generator=create_generator(0))
TARGETS = POINTS @ torch.tensor([1.0, -2.0, 0.5])


def build_model(dropout=0.0):
    with seed_global_generators(0):
        return nn.Sequential(nn.Linear(3, 4), nn.Dropout(dropout), nn.Linear(4, 1))


def make_loss(module):
    return lambda rows: (module(POINTS[rows])[:, 0] - TARGETS[rows]).square().mean()


def flatten_parameters(module):
    return nn.utils.parameters_to_vector(module.parameters()).detach()


def test_trainer_matches_adamw_with_linear_warm_up_and_decay():
    module, reference, random = build_model(), build_model(), create_generator(3)
    Trainer(2, 0.1, batch=8, steps=1, decay=0.2, warm_up=0.3).train(module, make_loss(module), 40, create_generator(3))
    optimiser = torch.optim.AdamW(reference.parameters(), weight_decay=0.2)
    for step, rows in enumerate(rows for _ in range(2) for rows in torch.randperm(40, generator=random).split(8)):
        optimiser.param_groups[0]["lr"] = 0.1 * min((step + 1) / 3, 1) * (1 - step / 10)
        optimiser.zero_grad()
        make_loss(reference)(rows).backward()
        optimiser.step()
    torch.testing.assert_close(flatten_parameters(module), flatten_parameters(reference))


def test_trainer_is_reproducible_and_preserves_the_global_random_state():
    def train_model(seed):
        module = build_model(0.5)
        Trainer(2).train(module, make_loss(module), 40, create_generator(seed))
        return flatten_parameters(module)

    first, state = train_model(1), torch.manual_seed(5).get_state()
    assert torch.equal(train_model(1), first)
    assert not torch.equal(train_model(2), first)
    assert torch.equal(torch.get_rng_state(), state)


def test_parameter_groups_set_the_rate_and_start_epoch_and_others_stay_frozen():
    module, initial_module, changes = build_model(), build_model(), []
    groups = [Group([module[2].weight]), Group([module[2].bias], factor=0.1), Group([module[0].weight], start=0.5)]

    def record_changes(rows):
        changes.append(
            [
                (current - initial).abs().max().item()
                for current, initial in zip(module.parameters(), initial_module.parameters(), strict=True)
            ]
        )
        return make_loss(module)(rows)

    Trainer(4, 0.01, batch=40, steps=1, decay=0, warm_up=0).train(
        module, record_changes, 40, create_generator(0), groups
    )
    # Adam's first step has the size of the learning rate.
    assert changes[1] == pytest.approx([0, 0, 0.01, 0.001], rel=1e-3)
    assert [step[0] > 0 for step in changes] == [False, False, False, True]
    assert torch.equal(module[0].bias, initial_module[0].bias)


def test_early_stopping_restores_the_best_epoch():
    module, losses, states = build_model(), iter([3, 1, 2, 1.5, 0, 0]), []

    def get_validation_loss():
        states.append(flatten_parameters(module))
        return next(losses)

    assert Trainer(6, patience=2).train(
        module, make_loss(module), 40, create_generator(0), None, get_validation_loss
    ) == [
        3,
        1,
        2,
        1.5,
    ]
    assert torch.equal(flatten_parameters(module), states[1])


@pytest.mark.parametrize("corrupt", [False, True])
def test_interrupted_training_resumes_to_identical_weights(monkeypatch, corrupt):
    monkeypatch.setattr(training, "CHECKPOINT_INTERVAL_SECONDS", 0)

    def train_model(key, interrupt_step=None):
        module, steps = build_model(0.3), []

        def compute_loss(rows):
            if len(steps) == interrupt_step:
                raise KeyboardInterrupt
            steps.append(rows)
            return make_loss(module)(rows)

        trainer = Trainer(5, 0.05, batch=10, steps=1)
        trainer.train(
            module, compute_loss, 40, create_generator(0), None, lambda: make_loss(module)(slice(None)).item(), key
        )
        return flatten_parameters(module), len(steps)

    expected, _ = train_model(None)
    with pytest.raises(KeyboardInterrupt):
        train_model("key", interrupt_step=13)
    checkpoint_path = settings.get_cache_directory() / "checkpoints/key"
    if corrupt:
        checkpoint_path.write_bytes(checkpoint_path.read_bytes()[:500])
    with ColdStopwatch() as stopwatch:
        resumed, steps = train_model("key")
    assert torch.equal(resumed, expected)
    assert (steps, len(stopwatch.cached_seconds)) == ((20, 0) if corrupt else (8, 1))
    assert not checkpoint_path.exists()


@pytest.mark.parametrize(
    ("precision", "mixed", "dtype"),
    [("bfloat16", True, torch.bfloat16), ("bfloat16", False, torch.float32), ("float32", True, torch.float32)],
)
def test_mixed_precision_follows_the_configuration_and_converges(monkeypatch, precision, mixed, dtype):
    monkeypatch.setenv("SCENE_LIB_PRECISION", precision)
    module, output_dtypes = build_model(), set()
    module.register_forward_hook(lambda _module, _inputs, output: output_dtypes.add(output.dtype))
    Trainer(8, 0.1, mixed=mixed).train(module, make_loss(module), 40, create_generator(0))
    assert output_dtypes == {dtype}
    assert make_loss(module)(slice(None)) < 0.01


def test_trainer_reports_divergence_and_invalid_parameters():
    module = build_model()
    with pytest.raises(sl.InputError, match="diverged in epoch 1"):
        Trainer(rate=1e30).train(module, make_loss(module), 40, create_generator(0))
    with pytest.raises(sl.InputError, match="epochs must be"):
        Trainer(epochs=0).train(module, make_loss(module), 40, create_generator(0))
