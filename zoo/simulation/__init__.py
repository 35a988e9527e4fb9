"""Molecular dynamics (MD), geometry optimization and vibrational analysis of ASE structures.

Names are imported on first use, so that importing one submodule does not import the others.
"""

from importlib import import_module
from typing import Any

_EXPORTS = {
    "loading": ("StructureConfig", "load_structure", "load_structures"),
    "md": (
        "ExtrapolationError",
        "InstabilityError",
        "MDConfig",
        "MDResult",
        "MDStoppedError",
        "run_md",
    ),
    "relaxation": ("RelaxationConfig", "RelaxationResult", "relax_structure", "relax_structures"),
    "vibrations": ("VibrationConfig", "VibrationResult", "compute_vibrations", "write_modes"),
}
_MODULE_BY_NAME = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)
