"""The entries of the current checkpoint format. Changing one needs a migration."""

from typing import Any, Literal

from torch import Tensor

from zoo.checkpoint.migrations import FORMAT_VERSION
from zoo.errors import ZooError
from zoo.utils.config import Spec, describe_annotation, matches_annotation

Schema = dict[str, Any]  # An annotation, or a nested schema, by key. `X | None` may be absent.

# The Trainer's options that a resumed run inherits. None of them can name a class.
TRAINER_LIMITS: Schema = {"max_time": str | None, "max_epochs": int | None, "max_steps": int | None}
TRAINER_SETTINGS: Schema = {
    "precision": str | int | None,
    "accumulate_grad_batches": int | None,
    "val_check_interval": float | str | dict[str, int] | None,
    "check_val_every_n_epoch": int | None,
    "gradient_clip_val": float | None,
    "gradient_clip_algorithm": str | None,
    "limit_train_batches": float | None,
    "limit_val_batches": float | None,
    "min_epochs": int | None,
    "min_steps": int | None,
}
FORCE_FIELD_RECIPE: Schema = {
    "targets": list[dict],
    "prior": float,
    "weighting": str,
    "optimizer": str,
    "learning_rate": float,
    "weight_decay": float,
    "warmup_steps": int,
    "schedule": str,
    "clip_ratio": float | None,
    "refit_offsets": bool,
    "scale_learning_rate": bool | None,
}
SCREENER_RECIPE: Schema = {
    "classifier": Spec,
    "learning_rate": float,
    "weight_decay": float,
    "schedule": str,
    "calibrate": bool,
}
UNCERTAINTY: Schema = {
    "elements": list[int],
    "means": Tensor,
    "whitening": Tensor,
    "limits": Tensor,
}
# The entries under `zoo` that inference requires, by `zoo.kind`.
MODEL_SCHEMAS: dict[str, Schema] = {
    "force_field": {"potential": {"type": str}},
    "screener": {"classifier": Spec, "layout": {"elements": list[int], "descriptors": dict}},
}
# The additional entries that resuming and evaluation require.
RUN_SCHEMAS: dict[str, Schema] = {
    "force_field": {
        "recipe": FORCE_FIELD_RECIPE,
        "data": {"settings": dict, "targets": list[dict | None]},
        "target_weights": list[float],
        "frames_per_step": int,
        "usual_gradient_norm": float | None,
    },
    "screener": {
        "recipe": SCREENER_RECIPE,
        "data": {"settings": dict, "descriptors": list[str], "train_val_hashes": list},
    },
}


def create_header(kind: str) -> dict[str, Any]:
    units = {"energy": "eV", "length": "Å"}
    return {"format_version": FORMAT_VERSION, "kind": kind, "units": units}


def _validate_entry(name: str, value: Any, schema: Any) -> None:
    annotation = dict if isinstance(schema, dict) else schema
    if not matches_annotation(value, annotation):
        expected = describe_annotation(annotation)
        raise ZooError(
            f"invalid checkpoint entry `{name}`: expected {expected}, got {value!r:.60}."
        )
    if isinstance(schema, dict):
        for key, item_schema in schema.items():
            _validate_entry(f"{name}.{key}", value.get(key), item_schema)


def validate_checkpoint(checkpoint: dict[str, Any], needs_run: bool) -> None:
    """Raise a ZooError that names the first entry which violates the schema."""
    entry = checkpoint["zoo"]
    _validate_entry("state_dict", checkpoint.get("state_dict"), dict)
    _validate_entry("zoo.kind", entry.get("kind"), Literal[tuple(MODEL_SCHEMAS)])
    _validate_entry("zoo", entry, MODEL_SCHEMAS[entry["kind"]])
    if "uncertainty" in entry:
        _validate_entry("zoo.uncertainty", entry["uncertainty"], UNCERTAINTY)
    if needs_run:
        _validate_entry("zoo", entry, RUN_SCHEMAS[entry["kind"]])
        _validate_entry("zoo.trainer", entry.get("trainer", {}), TRAINER_LIMITS | TRAINER_SETTINGS)
