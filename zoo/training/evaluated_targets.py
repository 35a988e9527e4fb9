"""The selection of a checkpoint's targets that `validate`, `test` and `predict` use."""

from contextlib import suppress
from os import PathLike
from typing import Any, NamedTuple

from zoo.data.json_files import list_entries, lowercase_keys, read_json
from zoo.data.paths import find_files, normalize_patterns
from zoo.data.read_options import READ_OPTIONS
from zoo.errors import ZooError
from zoo.targets.registry import CUSTOM_TYPE, build_target, serialize_target
from zoo.training.config import RunConfig


class EvaluatedTargets(NamedTuple):
    targets: list[Any] | None  # None selects the default target.
    records: list[dict[str, Any] | None]  # The checkpoint's data record of each target.
    uses_data: bool  # False if the files of `--data` are assigned to a target's options.


def _detect_target_type(source: Any) -> str:
    """Return the target type (energy, thermo or dimer) for the files of `source`."""
    if not isinstance(source[0] if isinstance(source, list) and source else source, str | PathLike):
        return "energy"
    path = find_files(normalize_patterns(source))[0]
    if path.suffix.lower() in (".csv", ".tsv"):
        return "thermo"
    entry: dict[str, Any] = {}
    with suppress(ZooError):  # The file's reader raises a more specific error.
        if path.suffix.lower() == ".json":
            entry = lowercase_keys(list_entries(read_json(path))[0], "it")
    if "properties" in entry and "conformers" not in entry:
        return "thermo"
    return "dimer" if any(key.endswith("smiles_a") for key in entry) else "energy"


def choose_evaluated_targets(config: RunConfig, command: str) -> EvaluatedTargets:
    """Select the targets of `command`. A `--data` file uses the first target of its type."""
    stored = config.checkpoint["zoo"] if config.checkpoint else {}
    specs: list
    records: list
    specs, records = (stored[key]["targets"] if stored else [] for key in ("recipe", "data"))
    if (user_specs := config.model.get("targets")) is not None:  # They may equal the stored specs.
        specs = [
            x if isinstance(x, dict) else serialize_target(build_target(x)) for x in user_specs
        ]
        records = records if len(specs) == len(records) else [None] * len(specs)
    else:  # The stored `READ_OPTIONS` may be invalid for other files.
        specs = [{k: v for k, v in spec.items() if k not in READ_OPTIONS} for spec in specs]
    pairs = [x for x in zip(specs, records, strict=True) if x[0].get("type") != CUSTOM_TYPE]
    uses_data, source = True, config.data.get("test_path") or config.data.get("path")
    if command == "predict":
        pairs = []
    elif source:
        kind = _detect_target_type(source)
        matches = [pair for pair in pairs if pair[0].get("type", "energy") == kind]
        pairs = [pair for pair in matches if "dataset" not in pair[0]]
        if not pairs and (matches or stored or kind != "energy"):
            spec, record = matches[0] if matches else ({"type": kind, "dataset": source}, None)
            spec = {key: value for key, value in spec.items() if key != "test_path"}
            spec["test_path" if config.data.get("test_path") else "dataset"] = source
            for key in (*READ_OPTIONS, "charge", "spin", "smiles"):
                if config.data.get(key) is not None:
                    spec[key] = config.data[key]
            pairs, uses_data = [(spec, record)], False
    return EvaluatedTargets([x[0] for x in pairs] or None, [x[1] for x in pairs], uses_data)
