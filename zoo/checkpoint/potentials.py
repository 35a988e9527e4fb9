"""Building a potential from a checkpoint or from .offxml files."""

from os import PathLike
from typing import Any

import torch

from zoo.backends.protocol import CompileMode
from zoo.checkpoint.io import Checkpoint, get_weights, guard_model_creation, read_checkpoint
from zoo.errors import FileError
from zoo.potentials.neural import NeuralPotential
from zoo.potentials.potential import Potential
from zoo.potentials.uncertainty import Uncertainty

ModelSource = str | PathLike[str] | list[Any]  # A checkpoint, a shipped name, or .offxml files.


def is_offxml_source(source: ModelSource) -> bool:
    return isinstance(source, list | tuple) or str(source).lower().endswith(".offxml")


def restore_potential(spec: dict, weights: dict[str, Any], compile: CompileMode) -> Potential:
    potential: Potential
    if spec["type"] == "smirnoff":
        from zoo.potentials.smirnoff.potential import SmirnoffPotential  # A network needs no RDKit.

        potential = SmirnoffPotential(spec)
    else:
        potential = NeuralPotential(spec, compile).to(weights["network.force_scale"].dtype)
    potential.load_state_dict(weights)
    return potential


def build_potential(checkpoint: Checkpoint, path: Any, compile: CompileMode) -> Potential:
    """Return the potential of a checkpoint that was read from `path`."""
    entry = checkpoint["zoo"]
    if entry["kind"] == "screener":
        raise FileError(path, "is a transition-state screener, not a force field.")
    with guard_model_creation(path, "force field"):
        weights = get_weights(checkpoint, "potential.")
        potential = restore_potential(entry["potential"], weights, compile)
        if "uncertainty" in entry:
            potential.uncertainty = Uncertainty(**entry["uncertainty"])
    return potential.eval()


def load_potential(source: Any, compile: CompileMode = True) -> Potential:
    """Return the potential of a `ModelSource`."""
    if not is_offxml_source(source):
        return build_potential(read_checkpoint(source), source, compile)
    from zoo.potentials.smirnoff.potential import SmirnoffPotential

    with torch.inference_mode(False):
        return SmirnoffPotential.from_files(source).eval()
