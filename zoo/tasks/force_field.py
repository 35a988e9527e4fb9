"""The LightningModule that fits a potential to a weighted sum of target losses."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from lightning.pytorch import Callback
from torch import Tensor

from zoo.backends.onednn import is_onednn_faster, use_onednn
from zoo.backends.precision import disable_autocast
from zoo.callbacks.gradient_clipping import AdaptiveGradientClipping
from zoo.callbacks.reference_energies import ReferenceEnergyCallback
from zoo.callbacks.reweighting import ReweightingCallback
from zoo.callbacks.run_directory import get_run_directory
from zoo.checkpoint.data_paths import redact_data_paths
from zoo.checkpoint.migrations import migrate_checkpoint
from zoo.checkpoint.schema import FORCE_FIELD_RECIPE, create_header
from zoo.data.batches import Batch
from zoo.errors import ConfigError, FileError, format_option
from zoo.liquids.controller import ReweightingController
from zoo.optim.levenberg_marquardt import LevenbergMarquardt
from zoo.optim.parameter_space import ParameterSpace, ScaledAdam
from zoo.optim.soap import SOAP, group_parameters
from zoo.potentials.potential import Prediction
from zoo.potentials.uncertainty_calibration import calibrate_uncertainty, find_single_formula
from zoo.targets.base import Score, get_trainable_parameters
from zoo.targets.energy import EnergyTarget
from zoo.targets.graphed_loss import GraphedLoss, can_graph_loss
from zoo.targets.least_squares import CompositeProblem
from zoo.targets.registry import serialize_target
from zoo.tasks.base import Task
from zoo.tasks.config import ForceFieldConfig, build_model, choose_optimizer
from zoo.tasks.force_field_data import ForceFieldData
from zoo.utils.config import convert_to_plain


class ForceField(Task[ForceFieldData]):
    """The LightningModule of a force field. Its arguments are `ForceFieldConfig` fields."""

    data_class = ForceFieldData
    potential: Any

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__()
        self.config = config = ForceFieldConfig(*args, **options)
        self.potential, self.composite = build_model(config)
        self.has_priors = self.potential.capabilities.parameter_priors
        recipe = {key: getattr(config, key) for key in FORCE_FIELD_RECIPE}
        recipe["targets"] = list(map(serialize_target, self.composite.targets))
        recipe["optimizer"] = choose_optimizer(config.optimizer, self.potential, self.composite)
        if config.scale_learning_rate is None:
            recipe["scale_learning_rate"] = config.learning_rate is None and not self.has_priors
        if config.learning_rate is None:
            recipe["learning_rate"] = 0.05 if self.has_priors else 0.005
        self.recipe = convert_to_plain(recipe)
        self.is_full_batch = recipe["optimizer"] == "levenberg-marquardt"
        self.automatic_optimization = not self.is_full_batch
        self.clipping = AdaptiveGradientClipping(config.clip_ratio)
        self.controller = ReweightingController(self.potential, self.composite)
        self.graphed_loss: GraphedLoss | None = None
        self.scores: dict[str, list[Score]] = {}  # The latest errors of each stage.

    def configure_callbacks(self) -> list[Callback]:
        callbacks: list[Callback] = [] if self.is_full_batch else [self.clipping]
        if self.potential.capabilities.absolute_energies:
            callbacks.append(ReferenceEnergyCallback(self.config.refit_offsets))
        if self.composite.thermo_targets:
            callbacks.append(ReweightingCallback())
        return callbacks

    def configure_optimizers(self) -> Any:
        potential, rate = self.potential, self.recipe["learning_rate"]
        if not self.has_priors:
            groups = group_parameters(potential, self.config.weight_decay)
            if self.recipe["optimizer"] == "soap":
                return self.attach_scheduler(SOAP(groups, rate))
            return self.attach_scheduler(torch.optim.AdamW(groups, rate, foreach=True))
        if not (parameters := potential.list_trained_parameters()):
            raise ConfigError(
                "model.train",
                f"selects none of the force field's parameters: {potential.spec['train']}.",
            )
        space = ParameterSpace(parameters, potential.get_parameter_priors(), self.config.prior)
        self.problem = CompositeProblem(potential, self.composite, space, self.controller)
        if self.is_full_batch:
            return LevenbergMarquardt(self.problem)
        return self.attach_scheduler(ScaledAdam(space, rate))

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if self.trainer.precision != "64-true":
            self.potential.float()
        self.data.bind_model(self.potential, self.composite, self.is_full_batch)
        for target in self.composite.thermo_targets:
            target.is_fitting = False

    def set_wait_callback(self, callback: Callable[[], None]) -> None:
        for target in self.composite.thermo_targets:
            target.sampler.on_wait = callback

    def on_fit_start(self) -> None:
        self.data.select_fitted_frames()
        if self.has_priors:
            self.is_unused = self.problem.find_unused_parameters()
            if self.is_unused.all():
                raise ConfigError(
                    "model.train",
                    f"selects no parameter that a target depends on: "
                    f"{self.potential.spec['train']}.",
                )
        if self.trainer.ckpt_path is None and self.config.weighting == "equal":
            self.composite.equalize_weights(self.potential)

    def on_train_start(self) -> None:
        super().on_train_start()
        for group in self.trainer.optimizers[0].param_groups:  # A resumed run has the old value.
            group["weight_decay"] = self.recipe["weight_decay"] if group.get("shape") else 0.0
        parameters = list(get_trainable_parameters(self.potential).values())
        self.matmul_context = use_onednn if is_onednn_faster(parameters) else nullcontext
        if can_graph_loss(self.potential, self.composite, self.device):
            scaler = getattr(self.trainer.precision_plugin, "scaler", None)
            self.graphed_loss = GraphedLoss(self.potential, self.composite, scaler)

    def on_train_end(self) -> None:
        self.graphed_loss = None

    def on_train_batch_start(self, batch: list[Batch], batch_idx: int) -> None:
        self.step_inputs = [part.inputs for part in batch if isinstance(part, Batch)]

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        # The step's closure also runs the forward and backward passes.
        with self.potential.limit_step_threads(self.step_inputs), self.matmul_context():
            super().optimizer_step(*args, **kwargs)

    def training_step(self, batch: list[Batch], batch_idx: int) -> Tensor | None:
        if self.is_full_batch:
            optimizer: Any = self.optimizers()
            optimizer.step()
            self.recent_losses = [self.problem.target_losses]
            self.trainer.should_stop |= optimizer.optimizer.has_converged
            return None
        if self.graphed_loss:
            loss, target_losses = self.graphed_loss(batch)
        else:
            loss, target_losses = self.composite(self.potential, batch)
        self.recent_losses.append(target_losses)
        if self.has_priors:
            return loss + self.problem.space.compute_prior_residuals().square().sum()
        return loss

    def on_validation_start(self) -> None:
        if self.trainer.state.fn != "fit":
            self.data.select_fitted_frames()
        for target in self.composite.targets:
            target.start_evaluation(self.potential, "val")

    def on_test_start(self) -> None:
        for target in self.composite.targets:
            target.start_evaluation(self.potential, "test")

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        with torch.autocast(self.device.type, enabled=False):  # Match inference precision.
            self.composite.targets[dataloader_idx].evaluate_batch(self.potential, batch)

    test_step = validation_step

    def predict_step(self, batch: Batch, batch_idx: int) -> Prediction:
        with disable_autocast(batch.energy):
            return self.potential(batch.inputs, stress=True)

    def on_validation_epoch_end(self) -> None:
        self._log_losses("val", self._log_errors("val"))
        for score in self.scores["val"]:
            if not score.quantity.startswith(("energy_per", "stress")):
                self.progress_text = f"{score.quantity} MAE {score.mae:.3g} {score.unit}"
        if self.recent_losses:
            self._log_losses("train", torch.stack(self.recent_losses).nanmean(0).tolist())
            self.recent_losses.clear()

    def on_test_epoch_end(self) -> None:
        self._log_errors("test")

    def _log_errors(self, stage: str) -> list[float]:
        """Log the errors of each target for `stage`, and return the targets' losses."""
        losses, self.scores[stage] = [], []
        for number, target in enumerate(self.composite.targets, start=1):
            loss, scores = target.finish_evaluation()
            losses.append(loss)
            suffix = f"_{number}" if len(self.composite.targets) > 1 else ""
            self.scores[stage] += [s._replace(quantity=s.quantity + suffix) for s in scores]
        for quantity, unit, mae, rmse in self.scores[stage]:
            self.log(f"{stage}/{quantity}_mae [{unit}]", mae, sync_dist=True)
            self.log(f"{stage}/{quantity}_rmse [{unit}]", rmse, sync_dist=True)
        return losses

    def _log_losses(self, stage: str, losses: list[float]) -> None:
        weighted = zip(self.composite.weights, losses, strict=True)
        values = {f"{stage}/loss": sum(weight * loss for weight, loss in weighted)}
        if len(losses) > 1:
            values |= {f"{stage}/loss_{number}": x for number, x in enumerate(losses, start=1)}
        self.log_dict(values, sync_dist=True)

    def on_save_checkpoint(self, stored: dict[str, Any]) -> None:
        stored.setdefault("zoo", {}).update(
            create_header("force_field"),
            potential=self.potential.spec,
            recipe=self.recipe,
            data=self.data.create_record(),
            target_weights=self.composite.weights,
            frames_per_step=self.data.count_frames_per_step(self.trainer),
        )
        redact_data_paths(stored["zoo"], get_run_directory(self.trainer))
        if self.trainer.state.finished:  # Calibration is too slow to run at every save of a fit.
            self.add_uncertainty(stored)

    def add_uncertainty(self, stored: dict[str, Any]) -> None:
        """Calibrate the uncertainty of the current weights, and add it to `stored`."""
        composite = self.composite
        splits = [x.splits for x in composite.targets if isinstance(x, EnergyTarget)]
        if not (splits and self.potential.capabilities.uncertainty):
            return
        subsets = ([part[stage] for part in splits] for stage in ("train", "val"))
        if uncertainty := calibrate_uncertainty(self.potential, *subsets):
            formula = find_single_formula([x.splits["train"] for x in composite.frame_targets])
            if formula and not composite.thermo_targets:
                uncertainty = uncertainty._replace(formula=formula)
            stored["zoo"]["uncertainty"] = uncertainty._asdict()

    def on_load_checkpoint(self, stored: dict[str, Any]) -> None:
        migrate_checkpoint(stored)  # A default Trainer bypasses `read_checkpoint`.
        entry, path = stored["zoo"], str(self.trainer.ckpt_path)
        has_same_count = len(entry["target_weights"]) == len(self.composite.weights)
        if has_same_count and self.config.weighting == entry["recipe"]["weighting"] == "equal":
            self.composite.weights = entry["target_weights"]
        if self.trainer.state.fn != "fit":  # The state of custom targets is not restored.
            weights = {k: v for k, v in stored["state_dict"].items() if k.startswith("potential.")}
            stored["state_dict"] = self.state_dict() | weights
            return
        self.data.resume_splits(entry["data"])
        optimizer = self.recipe["optimizer"]
        if "optimizer_states" not in stored or entry["recipe"]["optimizer"] != optimizer:
            remedy = f"Start a new run from it with {format_option('model.start_from')}."
            raise FileError(
                path,
                f"has no state for the optimizer {optimizer} in `optimizer_states` (its run used "
                f"{entry['recipe']['optimizer']}). {remedy}",
            )
        frames_per_step = self.data.count_frames_per_step(self.trainer)
        if self.trainer.max_epochs != -1 and entry["frames_per_step"] != frames_per_step:
            raise FileError(
                path,
                f"cannot resume with {format_option('trainer.max_epochs')}: the global batch size "
                f"is {frames_per_step}, but the checkpoint has {entry['frames_per_step']}. Set "
                f"{format_option('data.batch_size')} to match, or use max_time or max_steps.",
            )
