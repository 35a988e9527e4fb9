import pytest
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import LambdaCallback

from tests.helpers import SMALL_NETWORK
from zoo.optim import scheduler
from zoo.optim.scheduler import compute_length_factor
from zoo.tasks.force_field import ForceField
from zoo.tasks.force_field_data import ForceFieldData


@pytest.mark.parametrize(
    ("step_count", "steps_per_epoch", "expected"),
    [(4000, 1, 1), (64_000, 1, 1 / 8), (64_000, 640, 1), (160_000, 100, 1 / 8), (1e9, 1, 0.1)],
)
def test_length_factor_requires_many_steps_and_epochs(step_count, steps_per_epoch, expected):
    assert compute_length_factor(step_count, steps_per_epoch) == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("learning_rate", "peak"), [(None, 0.005 / 8), (0.005, 0.005)])
def test_only_default_learning_rate_scales_with_length(
    monkeypatch, ethanol_file, learning_rate, peak
):
    monkeypatch.setattr(scheduler, "REFERENCE_STEPS", 1)
    monkeypatch.setattr(scheduler, "REFERENCE_EPOCHS", 0.1)
    rates = []

    def record_rate(trainer, *_):
        rates.append(trainer.optimizers[0].param_groups[0]["lr"])

    options = dict(accelerator="cpu", logger=False, enable_checkpointing=False, limit_val_batches=0)
    trainer = Trainer(
        max_steps=16, callbacks=LambdaCallback(on_train_batch_start=record_rate), **options
    )
    model = ForceField(SMALL_NETWORK, learning_rate=learning_rate, warmup_steps=0, compile=False)
    trainer.fit(model, ForceFieldData(ethanol_file, train_size=10, batch_size=1))
    assert rates[1:] == pytest.approx([peak * (1 - step / 16) for step in range(1, 16)])
