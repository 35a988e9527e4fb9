"""The migration of force-field checkpoints from format 1 to format 2."""

from typing import Any

NETWORK_STATE = "potential._extra_state"
NETWORK_PREFIX = "potential.network."
# The buffers of the `Network` base class, which every network type has.
BUFFER_RENAMES = {
    "mean_neighbours": "avg_num_neighbors",
    "lone_corrections": "isolated_atom_corrections",
}
# The attribute names in `state_dict` keys, at any depth, by network type.
ATTRIBUTE_RENAMES = {
    "heron": {
        "radial": "radial_linear",
        "embedding": "node_embedding",
        "as_centre": "receiver_embedding",
        "as_neighbour": "sender_embedding",
        "updates": "many_body_updates",
        "exchanges": "interactions",
        "environment": "aggregation",
        "mix": "message_linear",
        "left": "left_linear",
        "right": "right_linear",
        "from_scalars": "scalar_linear",
        "from_dots": "dot_product_linear",
        "gate": "gate_linear",
        "tensors": "tensor_update",
        "scalars": "scalar_update",
        "own": "receiver_linear",
        "sent": "sender_linear",
        "value": "value_linear",
        "update": "edge_update",
        "neighbour_weights": "filter_linear",
        "hidden": "hidden_linear",
        "energy": "output_linear",
    },
    "mpnn": {
        "embedding": "node_embedding",
        "passes": "message_passes",
        "first": "hidden_linear",
        "second": "output_linear",
        "first_bias": "hidden_bias",
        "second_bias": "output_bias",
    },
}


def _rename_network_keys(state_dict: dict[str, Any], network_type: str) -> None:
    """Rename the keys in place. For a custom `network_type`, only `BUFFER_RENAMES` applies."""
    if f"{NETWORK_PREFIX}exchanges.0.neighbour_weights.weight" in state_dict:
        network_type = "heron"  # Or a subclass that was registered under another name.
    renames = ATTRIBUTE_RENAMES.get(network_type, {})
    for key in [key for key in state_dict if key.startswith(NETWORK_PREFIX)]:
        path = key.removeprefix(NETWORK_PREFIX)
        names = BUFFER_RENAMES.get(path, path).split(".")
        new_path = ".".join(renames.get(name, name) for name in names)
        state_dict[NETWORK_PREFIX + new_path] = state_dict.pop(key)


def migrate_force_field(checkpoint: dict[str, Any]) -> None:
    """Rename the network's keys, and move the training charges and spins into its extra state."""
    entry = checkpoint["zoo"]
    charge = entry.pop("charge", None)
    data = entry.get("data", {})  # A shared checkpoint may have been stripped of it.
    records = list(filter(None, data.get("targets", ())))
    for record in (data, *records):
        record["split_version"] = 1
    if NETWORK_STATE not in checkpoint["state_dict"]:
        return
    _rename_network_keys(checkpoint["state_dict"], entry["potential"]["type"])
    spins: list[float] | None = []
    for record in records:
        spin = record["states"]["spin"]
        if spins is None or (spin is None and record["settings"]["spin"] == "any"):
            spins = None
        else:  # Frames without a spin label are singlets or doublets.
            spins = sorted({*spins, *([1.0, 2.0] if spin is None else [spin])})
    checkpoint["state_dict"][NETWORK_STATE]["domain"] = {
        "charges": None if charge is None else [charge],
        "spins": spins or None,
        "composition_basis": None,
    }
