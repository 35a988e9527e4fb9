"""The fit, validate, test and predict workflows of force fields."""

from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Trainer

from zoo.callbacks.prediction_writer import ExtxyzWriter
from zoo.callbacks.run_directory import CheckpointCallback
from zoo.checkpoint.io import read_checkpoint, write_checkpoint
from zoo.checkpoint.potentials import build_potential, load_potential
from zoo.data.config import DataConfig
from zoo.data.dataset import Provenance
from zoo.errors import ZooError
from zoo.potentials.potential import Potential
from zoo.reports import terminal
from zoo.reports.force_field import present_fit, present_liquids, tabulate_errors
from zoo.reports.page import Section, write_report
from zoo.reports.summary import describe_frames, describe_targets
from zoo.targets.base import BaseTarget, Score
from zoo.targets.registry import CUSTOM_TYPE, TARGETS
from zoo.tasks.config import ForceFieldConfig
from zoo.tasks.force_field import ForceField
from zoo.tasks.force_field_data import ForceFieldData
from zoo.training.evaluated_targets import choose_evaluated_targets
from zoo.training.trainer import Options, create_trainer
from zoo.training.workflow import Run, Summary, Workflow, write_run_report
from zoo.utils.files import generate_run_path, write_atomically

DEFAULT_THERMO_STEPS = 200  # The default `max_time` is too short for simulations.


class ForceFieldWorkflow(Workflow):
    config_classes = {"model": ForceFieldConfig, "data": DataConfig}  # noqa: RUF012
    output_suffixes = (".xyz", ".extxyz")
    model: ForceField
    datamodule: ForceFieldData

    def _describe_stored_potential(self) -> Options:
        """Return the options of `--model` that build the potential of the checkpoint."""
        if not (checkpoint := self.user_config.checkpoint):
            return {}
        potential = build_potential(checkpoint, path := self.user_config.checkpoint_path, False)
        potential.check_spec(self.config.model.get("potential"))
        if potential.capabilities.parameter_priors:
            return {"start_from": str(path), "force_field": None, "train": potential.spec["train"]}
        return {"potential": potential.spec, "start_from": None}

    def create_model(self) -> None:
        model_options = self.config.model | self._describe_stored_potential()
        data_options, record = self.config.data, self.stored.get("data", {"targets": []})
        records, is_evaluation = record["targets"], self.command != "fit"
        if is_evaluation:
            targets, records, uses_data = choose_evaluated_targets(self.user_config, self.command)
            model_options |= {"targets": targets, "optimizer": None}
            if not uses_data:
                data_options = data_options | {"path": None, "test_path": None}
        self.model = model = ForceField(**model_options)
        self.datamodule = data = ForceFieldData(**data_options)
        provenance = Provenance(record if record.get("settings") else None, is_evaluation)
        data.bind_model(model.potential, model.composite, model.is_full_batch, provenance, records)
        has_path = any(data_options.get(key) is not None for key in ("path", "test_path"))
        if has_path and not data.is_dataset_used and self.command != "predict":
            raise ZooError(
                "No target uses --data.path or --data.test_path: each is custom or has a `dataset`."
            )
        if is_evaluation:
            # An `any` from the checkpoint allows only the states that the model was trained on.
            data.ignored_states = [x for x in data.ignored_states if x in self.user_config.data]
            for target in model.composite.thermo_targets:
                target.is_external = True

        accelerator = self.trainer_options["accelerator"]
        uses_gpu = accelerator in ("auto", "gpu", "cuda") and torch.cuda.is_available()
        self.validation_interval = 50 if model.has_priors else 2000 if uses_gpu else 500
        if model.composite.thermo_targets:
            self.default_limit, self.validation_interval = {"max_steps": DEFAULT_THERMO_STEPS}, 10
        if model.is_full_batch:
            self.validation_interval = 1

    def resolve_options(self, trainer: Trainer) -> dict[str, Options]:
        model, data = self.model, self.datamodule
        model_options = vars(model.config) | model.recipe
        if model.has_priors:
            model_options["train"] = model.potential.spec["train"]
        else:
            model_options["potential"] = model.potential.spec
        specs = model_options["targets"] = list(model.recipe["targets"])
        data_options = {}
        for index, target in enumerate(model.composite.targets):
            if specs[index]["type"] == CUSTOM_TYPE:
                source: Any = (model.config.targets or [])[index]
                class_path = f"{type(target).__module__}.{type(target).__qualname__}"
                is_object = isinstance(source, BaseTarget)
                specs[index] = specs[index] | {"type": class_path} if is_object else source
            if splits := data.splits.get(target):  # type: ignore[call-overload]
                resolved = splits.resolve_options(trainer.strategy.root_device)
                if splits.dataset is data.dataset:
                    data_options = (
                        vars(data.dataset.config)
                        | resolved
                        | {"path": data.dataset.config.path or data.dataset.path}
                    )
                elif specs[index]["type"] in TARGETS:
                    specs[index] = resolved | specs[index]
        return {"model": model_options, "data": data_options}

    def _load_initial_potential(self) -> Potential | None:
        """Return the initial potential, as the report's baseline, or None if there is none."""
        potential, source = self.model.potential, self.model.config.start_from
        if self.model.has_priors:
            return potential.copy_initial()
        elements = {
            z for splits in self.datamodule.splits.values() for z in splits["train"].elements
        }
        if source and not potential.find_unknown_elements(elements):
            return load_potential(source, False)
        return None

    def run_fit(self) -> Run:
        model, data = self.model, self.datamodule
        summary = describe_targets(model.composite, model.potential, ("train", "val", "test"))
        initial_potential = self._load_initial_potential()
        trainer, run = self.train_model(summary)
        trainer.validate(model, datamodule=data, ckpt_path=run.best_path, verbose=False)
        if data.has_test_data:
            trainer.test(model, datamodule=data, ckpt_path=run.best_path, verbose=False)
        texts = model.potential.export_files()
        names = [f"fitted_{name}" if index else "fitted.offxml" for index, name in enumerate(texts)]
        files = dict(zip((run.directory / name for name in names), texts.values(), strict=True))
        if trainer.is_global_zero:
            model.to(trainer.strategy.root_device)  # The Trainer has moved it back to the CPU.
            model.add_uncertainty(best := read_checkpoint(run.best_path))
            write_checkpoint(best, run.best_path)
            for path, text in files.items():
                with write_atomically(path) as temporary:
                    temporary.write_bytes(text.encode())
            self._report_fit(run, summary, initial_potential, list(files))
        return Run(run.directory, run.best_path, next(iter(files), None), model.scores)

    def _report_fit(
        self,
        run: CheckpointCallback,
        summary: Summary,
        initial: Potential | None,
        paths: list[Path],
    ) -> None:
        lines = write_run_report(run, present_fit(self.model, run.history, initial), summary)
        if skip_count := int(self.model.clipping.skip_count):
            print(f"{skip_count} steps were skipped: their gradient was not finite.")
        terminal.print_lines(lines + [("Force field", str(path)) for path in paths])
        smiles = ", smiles=SMILES" if self.model.potential.capabilities.topology else ""
        print("Use it in ASE:\n\n    import zoo")
        print(f"    atoms.calc = zoo.Calculator({str(run.best_path)!r}{smiles})")

    def run_evaluation(self) -> list[Score]:
        model, trainer = self.model, create_trainer(self.trainer_options, [])
        terminal.print_lines(
            summary := describe_targets(model.composite, model.potential, (self.stage,))
        )
        path = self.user_config.checkpoint_path
        getattr(trainer, self.command)(model, self.datamodule, ckpt_path=path, verbose=False)
        errors = Section("Errors", table=tabulate_errors(model.scores))
        terminal.print_table(errors.table)
        if (liquids := present_liquids(model)) and trainer.is_global_zero:
            report_path = generate_run_path(trainer.default_root_dir) / "report.html"
            write_report(report_path, [errors, *liquids], summary)
            terminal.print_lines([("Report", str(report_path))])
        return model.scores[self.stage]

    def write_predictions(self, output_path: Path) -> None:
        dataset, trainer = self.datamodule.dataset, create_trainer(self.trainer_options, [])
        subset, path = dataset.predict_frames, self.user_config.checkpoint_path
        terminal.print_lines(describe_frames(subset.frames, {"predict": subset}))
        with (
            write_atomically(output_path) as temporary,
            temporary.open("w", encoding="utf-8") as file,
        ):
            trainer.callbacks.append(writer := ExtxyzWriter(dataset, file))  # type: ignore[attr-defined]
            trainer.predict(self.model, self.datamodule, ckpt_path=path, return_predictions=False)
        print(f"Wrote {len(subset):,} frames to {output_path}, in eV and Å.")
        for error in writer.label_errors:
            print(f"Labels were not converted to REF_* keys: {error}")
