"""The callback that manages the simulations of thermo targets during a fit."""

import math
from typing import Any

from lightning.pytorch import Callback, Trainer

from zoo.callbacks.run_directory import FAILURE_COUNT_METRIC, SHORT_RUNS_METRIC
from zoo.liquids.controller import REWEIGHTING_MOMENTUM


class ReweightingCallback(Callback):
    """Starts the simulations, limits gradient steps, and logs the simulations' state.

    Levenberg-Marquardt limits its steps itself.
    """

    def on_fit_start(self, trainer: Trainer, module: Any) -> None:
        for target in module.composite.thermo_targets:
            with module.composite.name_errors(target):
                target.start_fit(module.potential)

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        for group in trainer.optimizers[0].param_groups:
            if "betas" in group:
                group["betas"] = REWEIGHTING_MOMENTUM, group["betas"][1]

    def on_train_batch_start(self, trainer: Trainer, module: Any, *_: Any) -> None:
        if not module.is_full_batch:
            module.controller.save_step_start()

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        if not module.is_full_batch:
            module.controller.limit_step(module.progress.synchronize_fraction())

    def on_validation_epoch_end(self, trainer: Trainer, module: Any) -> None:
        if trainer.state.fn != "fit":
            return
        targets = module.composite.thermo_targets
        results = [result for target in targets for result in target.results["val"]]
        metrics = {
            "simulated [ps]": sum(target.sampler.simulated_picoseconds for target in targets),
            SHORT_RUNS_METRIC: float(module.controller.uses_short_runs),
            FAILURE_COUNT_METRIC: float(sum(math.isnan(result.value) for result in results)),
        }
        module.log_dict(metrics, sync_dist=True)
