"""The LightningModule that trains a transition-state screener."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from zoo.callbacks.run_directory import get_run_directory
from zoo.checkpoint.data_paths import redact_data_paths
from zoo.checkpoint.migrations import migrate_checkpoint
from zoo.checkpoint.schema import create_header
from zoo.errors import ZooError
from zoo.screening.datamodule import ScreeningData
from zoo.screening.models.calibration import fit_platt_scaling, select_threshold
from zoo.screening.models.screener import CLASSIFIERS, Screener, build_screener
from zoo.tasks.base import Task
from zoo.utils.config import Config, NonNegativeFloat, Spec, complete_spec
from zoo.utils.threads import use_threads


@dataclass(frozen=True)
class ScreeningConfig(Config):
    """The model and optimizer options of a screener.

    Args:
        classifier: The classifier's `type` (centre or lstm) and its options.
        learning_rate: The peak learning rate of AdamW.
        weight_decay: The decoupled weight decay of AdamW.
        schedule: The learning rate schedule. A linear schedule decays to zero at the Trainer's
            time limit or step limit, whichever is reached first.
        calibrate: Fit Platt scaling to the table's class ratio, and select the decision threshold,
            on the validation split. If false, the threshold is 0.5.
    """

    section = "model."

    classifier: Spec | None = None
    learning_rate: NonNegativeFloat = 0.003
    weight_decay: NonNegativeFloat = 1.0
    schedule: Literal["linear", "constant"] = "linear"
    calibrate: bool = True


class Screening(Task[ScreeningData]):
    """The training task of a screener. The arguments are the fields of `ScreeningConfig`."""

    data_class = ScreeningData
    screener: Screener  # Created in `setup`, because its shape depends on the training table.

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__()
        self.config = ScreeningConfig(*args, **options)
        spec = complete_spec("classifier", self.config.classifier or {}, CLASSIFIERS)
        self.recipe = self.config.to_dict() | {"classifier": spec}
        self.step_outputs: list[tuple[Tensor, ...]] = []  # Logits, labels and weights per batch.

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if self.trainer.world_size > 1 or self.trainer.precision != "32-true":
            raise ZooError(
                "A screener requires 1 device and precision 32-true, got "
                f"{self.trainer.world_size} and {self.trainer.precision}."
            )
        if stage == "fit":
            guesses, train_rows = self.data.guesses, self.data.splits.train
            self.screener = screener = Screener(self.recipe["classifier"], self.data.layout)
            screener.descriptors.fit_statistics(guesses)
            screener.classifier.fit_normalization(screener.encode_rows(guesses, train_rows))
            screener.baseline.fit_weights(guesses, train_rows)
            screener.validate_rows(guesses, guesses.all_rows)
            screener.validate_rows(*self.data.select_evaluation_rows("test"))

    def configure_optimizers(self) -> Any:
        parameters = [p for p in self.screener.parameters() if p.requires_grad]
        optimizer = torch.optim.AdamW(parameters, weight_decay=self.config.weight_decay, fused=True)
        return self.attach_scheduler(optimizer)

    def training_step(self, batch: tuple[Tensor, ...], batch_idx: int) -> Tensor:
        inputs, labels, weights = batch
        # Seed dropout with the step, so that a resumed run samples the same masks.
        accumulation_index = batch_idx % self.trainer.accumulate_grad_batches
        entropy = self.data.config.seed, self.global_step, accumulation_index
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
            torch.manual_seed(int(np.random.SeedSequence(entropy).generate_state(1)[0]))
            logits = self.screener.classifier(inputs)
        targets = labels[:, None].expand_as(logits)
        loss = binary_cross_entropy_with_logits(logits, targets, weights[:, None])
        self.recent_losses.append(loss.detach())
        return loss

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        with use_threads(1):  # The matrices are so small that more threads are slower.
            super().optimizer_step(*args, **kwargs)

    def validation_step(self, batch: tuple[Tensor, ...], batch_idx: int) -> None:
        inputs, labels, weights = batch
        self.step_outputs.append((self.screener.classifier(inputs).mean(1), labels, weights))

    test_step = validation_step

    def on_validation_epoch_end(self) -> None:
        self.progress_text = f"accuracy {self._log_epoch_metrics('val'):.3f}"
        if self.recent_losses:
            self.log("train/loss", torch.stack(self.recent_losses).mean())
            self.recent_losses.clear()

    def on_test_epoch_end(self) -> None:
        self._log_epoch_metrics("test")

    def _log_epoch_metrics(self, stage: str) -> float:
        """Log the loss and accuracy over all rows of `stage`, and return the accuracy."""
        logits, labels, weights = (torch.cat(x).cpu() for x in zip(*self.step_outputs, strict=True))
        self.step_outputs.clear()
        if self.trainer.state.fn == "fit" and self.config.calibrate:
            self._fit_calibration(logits.double(), labels.bool().numpy())
        accuracy = float(((logits > 0) == labels).double().mean())
        self.log(f"{stage}/loss", binary_cross_entropy_with_logits(logits, labels, weights))
        self.log(f"{stage}/accuracy", accuracy)
        return accuracy

    def _fit_calibration(self, logits: Tensor, labels: np.ndarray) -> None:
        if labels.all() or not labels.any() or not logits.isfinite().all():
            return
        screener = self.screener
        prior = self.data.guesses.converged[self.data.splits.train_val].mean()
        screener.slope, screener.intercept = fit_platt_scaling(logits.numpy(), labels, prior)
        screener.threshold = select_threshold(screener.calibrate_logits(logits).numpy(), labels)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        layout = self.screener.layout._asdict()
        header = create_header("screener") | {"classifier": self.screener.spec, "layout": layout}
        entry = checkpoint.setdefault("zoo", {})
        entry.update(header, recipe=self.recipe, data=self.data.create_record())
        redact_data_paths(entry, get_run_directory(self.trainer))

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        migrate_checkpoint(checkpoint)  # Lightning's default checkpoint plugin does not migrate.
        if self.trainer.state.fn == "fit":
            self.data.verify_fingerprints(checkpoint["zoo"]["data"])
        self.screener = build_screener(checkpoint)
