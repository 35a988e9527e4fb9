"""`zoo.load`, for any kind of model."""

from typing import Any

from zoo.backends.protocol import CompileMode
from zoo.checkpoint.io import guard_model_creation, read_checkpoint
from zoo.checkpoint.potentials import build_potential, is_offxml_source, load_potential


def load(model: Any, compile: CompileMode = True) -> Any:
    """Return the `Potential` or the `Screener` of a checkpoint, a shipped name or .offxml files."""
    if is_offxml_source(model):
        return load_potential(model)
    if (checkpoint := read_checkpoint(model))["zoo"]["kind"] != "screener":
        return build_potential(checkpoint, model, compile)
    from zoo.screening.models.screener import build_screener  # A force field needs no pandas.

    with guard_model_creation(model, "screener"):
        return build_screener(checkpoint).eval()
