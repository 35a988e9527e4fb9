"""A Python interface that configures a force field fit with keyword arguments."""

from collections.abc import Sequence
from os import PathLike
from typing import Any

from zoo.checkpoint.potentials import is_offxml_source
from zoo.potentials.registry import NETWORKS
from zoo.targets.base import BaseTarget
from zoo.tasks.config import ForceFieldConfig
from zoo.training import Run, fit_model
from zoo.utils.config import get_option_defaults


class TrainingConfig:
    """The options of a fit.

    Args:
        force_field: One or more .offxml files, a checkpoint, or a network's name or options.
        targets: Mappings with `type`, `dataset`, `weight` and options, or target objects.
        data: The options of --data.
        options: The options of --model and --trainer, such as `train`, `prior` and `max_time`.
    """

    def __init__(
        self,
        force_field: str | PathLike[str] | list[str] | dict[str, Any] = "heron",
        targets: Sequence[dict[str, Any] | BaseTarget] | None = None,
        data: dict[str, Any] | None = None,
        **options: Any,
    ) -> None:
        names = options.keys() & get_option_defaults(ForceFieldConfig)
        model = {name: options.pop(name) for name in names}
        if isinstance(force_field, dict):
            model["potential"] = force_field
        elif str(force_field) in NETWORKS:
            model["potential"] = {"type": force_field}
        else:
            model["force_field" if is_offxml_source(force_field) else "start_from"] = force_field
        model["targets"] = None if targets is None else list(targets)
        self.sections = {"model": model, "data": data or {}, "trainer": options}

    def fit(self) -> Run:
        """Train, as `zoo fit` does, into a new run directory."""
        return fit_model(**self.sections)
