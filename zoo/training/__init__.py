"""Fitting, evaluation and prediction functions, whose `options` are `RunConfig` fields."""

from pathlib import Path
from typing import Any, Literal

from zoo.training.config import RunConfig
from zoo.training.workflow import Run, Workflow, suppress_lightning_logs
from zoo.utils.config import check_choice

__all__ = ["Run", "cross_validate", "evaluate_model", "fit_model", "write_predictions"]


def find_workflow_class(config: RunConfig) -> type[Workflow]:
    """Return the workflow class for `config`. Imports are lazy, since each takes seconds."""
    if config.is_screener:
        from zoo.training.screener import ScreenerWorkflow

        return ScreenerWorkflow
    from zoo.training.force_field import ForceFieldWorkflow

    return ForceFieldWorkflow


def _create_workflow(command: str, options: dict[str, Any]) -> Workflow:
    config = RunConfig(**options)
    return find_workflow_class(config)(command, config)


@suppress_lightning_logs()
def fit_model(**options: Any) -> Run:
    """Train, or resume `ckpt_path`, into a new run directory. Then test and write the report."""
    return _create_workflow("fit", options).run_fit()


@suppress_lightning_logs()
def evaluate_model(command: Literal["validate", "test"] = "test", **options: Any) -> Any:
    """Print and return a force field's `Score`s, or a screener's held-out predictions."""
    check_choice("command", command, ("validate", "test"))
    return _create_workflow(command, options).run_evaluation()


@suppress_lightning_logs()
def write_predictions(output: str | Path, overwrite: bool = False, **options: Any) -> Path:
    """Write the predictions for `data["path"]`: extxyz for a force field, CSV for a screener."""
    return _create_workflow("predict", options).run_prediction(str(output), overwrite)


@suppress_lightning_logs()
def cross_validate(folds: int = 5, repeats: int = 5, **options: Any) -> Any:
    """Cross-validate a screener `repeats` times on `folds` grouped folds. Return predictions."""
    from zoo.training.screener import ScreenerWorkflow

    return ScreenerWorkflow("fit", RunConfig(**options)).run_cross_validation(folds, repeats)
