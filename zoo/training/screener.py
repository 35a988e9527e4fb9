"""The training, evaluation and prediction workflows of transition-state screeners."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from lightning.pytorch import Trainer
from rich.progress import track

from zoo.callbacks.run_directory import CheckpointCallback
from zoo.data.table import write_table
from zoo.errors import ZooError, format_option
from zoo.loading import load
from zoo.reports import terminal
from zoo.reports.page import Section, write_report
from zoo.screening.datamodule import ScreeningData, ScreeningDataConfig
from zoo.screening.evaluation import HeldOutPredictions, predict_held_out
from zoo.screening.module import Screening, ScreeningConfig
from zoo.screening.report import (
    plot_learning_curves,
    plot_metric_curves,
    tabulate_scores,
    tabulate_thresholds,
)
from zoo.screening.summary import (
    describe_splits,
    describe_verdicts,
    summarize_guesses,
    summarize_training_data,
)
from zoo.training.trainer import Options, create_trainer
from zoo.training.workflow import Run, Workflow, write_run_report
from zoo.utils.config import Range, check_value
from zoo.utils.files import generate_run_path

STAGE_TITLES = {"val": "The validation guesses", "test": "The test guesses"}


def _print_metrics(title: str, folds: list[HeldOutPredictions]) -> list[Section]:
    sections = [tabulate_scores(title, folds), tabulate_thresholds(folds)]
    for section in sections:
        terminal.print_section(section)
    return sections


class ScreenerWorkflow(Workflow):
    config_classes = {"model": ScreeningConfig, "data": ScreeningDataConfig}  # noqa: RUF012
    output_suffixes = (".csv",)
    model: Screening
    datamodule: ScreeningData

    def create_model(self) -> None:
        options, self.datamodule = self.config.model, ScreeningData(**self.config.data)
        if self.stored:
            self.screener = load(self.user_config.checkpoint_path)
            options = options | {"classifier": self.screener.spec}
        self.model = Screening(**options)
        if self.command != "fit":
            self.datamodule.trained_on = self.stored["data"]

    def resolve_options(self, trainer: Trainer) -> dict[str, Options]:
        data = self.datamodule
        resolved = {"path": data.path, "group_by": data.get_group_key(data.guesses)}
        return {"model": self.model.recipe, "data": vars(data.config) | resolved}

    def run_fit(self) -> Run:
        _, run = self.train_model(summary := summarize_training_data(self.datamodule))
        screener = load(run.best_path)
        stage = "test" if len(self.datamodule.select_evaluation_rows("test")[1]) else "val"
        folds = [predict_held_out(screener, self.datamodule, stage)]
        sections = _print_metrics(STAGE_TITLES[stage], folds)
        sections += [plot_metric_curves(folds), plot_learning_curves(run.history)]
        threshold = ("Threshold", f"{screener.threshold:.3f}")
        terminal.print_lines([threshold, *write_run_report(run, sections, [*summary, threshold])])
        print(
            "Screen new guesses:\n\n"
            f"    zoo predict --ckpt_path {run.best_path} --data.path FILE --output screened.csv"
        )
        return Run(run.directory, run.best_path, None, {stage: folds[0]})

    def run_evaluation(self) -> HeldOutPredictions:
        guesses, rows = self.datamodule.select_evaluation_rows(self.stage)
        predictions = predict_held_out(self.screener, self.datamodule, self.stage)
        terminal.print_lines(summarize_guesses(guesses, describe_splits({self.command: rows})))
        _print_metrics(STAGE_TITLES[self.stage], [predictions])
        return predictions

    def write_predictions(self, output_path: Path) -> None:
        write_table(table := self.screener.screen(self.datamodule.path), output_path)
        print(describe_verdicts(table, self.screener.threshold, output_path))

    def _train_fold(self, data: ScreeningData) -> HeldOutPredictions:
        with TemporaryDirectory() as directory:
            options = {"default_root_dir": directory, "enable_progress_bar": False}
            trainer = create_trainer(
                self.trainer_options | options, [run := CheckpointCallback({})]
            )
            trainer.fit(Screening(**self.model.recipe), datamodule=data)
            run.require_best(trainer)
            return predict_held_out(load(run.best_path), data, "test")

    def run_cross_validation(self, fold_count: int, repeat_count: int) -> list[HeldOutPredictions]:
        check_value(".folds", fold_count, Annotated[int, Range(2, 100)])
        check_value(".repeats", repeat_count, Annotated[int, Range(1, 100)])
        if self.stored or (data := self.datamodule).test_path:
            options = f"{format_option('.ckpt_path')} nor {format_option('data.test_path')}"
            raise ZooError(f"`zoo cross-validate` accepts neither {options}.")
        title = f"{fold_count} folds by {data.get_group_key(data.guesses)}, {repeat_count} repeats"
        terminal.print_lines(summary := summarize_guesses(data.guesses, title))
        results = map(self._train_fold, data.iterate_folds(fold_count, repeat_count))
        total, console = fold_count * repeat_count, terminal.get_console()
        folds = list(track(results, "Training", total, console=console))
        path = generate_run_path(self.trainer_options["default_root_dir"]) / "report.html"
        write_report(path, [*_print_metrics(title, folds), plot_metric_curves(folds)], summary)
        terminal.print_lines([("Report", str(path))])
        return folds
