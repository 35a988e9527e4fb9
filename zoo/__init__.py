"""Force fields that train in minutes. Exports are imported lazily, on first access."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from zoo.errors import ZooError
    from zoo.integrations.ase import Calculator
    from zoo.loading import load
    from zoo.potentials.conformance import check_potential
    from zoo.training.training_config import TrainingConfig

__all__ = ["Calculator", "TrainingConfig", "ZooError", "check_potential", "load"]
_MODULES = {
    "Calculator": "integrations.ase",
    "TrainingConfig": "training.training_config",
    "ZooError": "errors",
    "check_potential": "potentials.conformance",
    "load": "loading",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return getattr(import_module(f"zoo.{_MODULES[name]}"), name)
    if name in ("simulation", "targets", "training"):
        return import_module(f"zoo.{name}")
    raise AttributeError(f"module 'zoo' has no attribute {name!r}")
