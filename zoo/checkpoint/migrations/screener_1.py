"""The migration of screener checkpoints from format 1 to format 2."""

from typing import Any

CLASSIFIER_PREFIX = "screener.classifier."
RENAMED_ATTRIBUTES = {
    "centre": "input_mean",
    "spread": "input_std",
    "each_atom": "atom_linear",
    "all_atoms": "pooled_linear",
    "first": "global_linear",
    "second": "hidden_linear",
}


def _rename_state_key(key: str) -> str:
    if not key.startswith(CLASSIFIER_PREFIX):
        return key
    attribute, separator, suffix = key.removeprefix(CLASSIFIER_PREFIX).partition(".")
    return CLASSIFIER_PREFIX + RENAMED_ATTRIBUTES.get(attribute, attribute) + separator + suffix


def migrate_screener(checkpoint: dict[str, Any]) -> None:
    """Rename keys in place. The optimizer state depends only on the parameter order."""
    state = {_rename_state_key(key): value for key, value in checkpoint["state_dict"].items()}
    checkpoint["state_dict"] = state
    descriptor_state = state["screener.descriptors._extra_state"]
    descriptor_state["reference_energies"] = descriptor_state.pop("per_element")
    layout, data = checkpoint["zoo"]["layout"], checkpoint["zoo"].get("data", {})
    layout["max_atoms"] = layout.pop("atoms")
    if "seen" in data:  # Inference does not require the data record.
        data["train_val_hashes"] = data.pop("seen")
