"""The interface between the training loop and a target."""

from os import PathLike
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from zoo.data.config import Paths
from zoo.data.json_files import read_json
from zoo.data.paths import find_files
from zoo.potentials.potential import Potential
from zoo.utils.config import Config, NonNegativeFloat, check_value, get_option_defaults

Parameters = dict[str, Tensor]
DatasetSource = Paths | None


class Score(NamedTuple):
    """The MAE and RMSE of `quantity`, in `unit`."""

    quantity: str
    unit: str
    mae: float
    rmse: float


class BaseTarget(nn.Module):
    """The base class of targets. Implement `compute_loss` or, for Levenberg-Marquardt, `residuals`.

    In both, `system` is the potential, and `parameters` are its trainable tensors by name. They are
    called at each step, and at each validation with `self.training` false.
    """

    # True if its loss runs on padded batches without host synchronization.
    supports_padded_batches = False
    # The SMIRNOFF sections that it trains if `train` is not set.
    trained_sections: tuple[str, ...] = ("Bonds", "Angles", "ProperTorsions", "vdW")

    def __init__(self, weight: float = 1.0) -> None:
        super().__init__()
        check_value("weight", weight, NonNegativeFloat)
        self.weight = float(weight)

    def load_dataset(self, dataset: Any) -> Any:
        """Return the contents of a JSON file, by path or name. Return any other value as is."""
        if isinstance(dataset, str | PathLike):
            return read_json(find_files([str(dataset)])[0])
        return dataset

    def compute_loss(self, system: Potential, parameters: Parameters) -> Tensor:
        """Return the scalar loss of `system`, before multiplication by `weight`."""
        return self.residuals(system, parameters).square().sum()

    def residuals(self, system: Potential, parameters: Parameters) -> Tensor:
        """Return values whose squares sum to the loss."""
        raise NotImplementedError

    @property
    def supports_residuals(self) -> bool:
        return type(self).residuals is not BaseTarget.residuals

    # The remaining methods are for targets that take batches or report errors.

    def compute_batch_loss(self, potential: Potential, batch: Any) -> Tensor:
        return self.compute_loss(potential, get_trainable_parameters(potential))

    def estimate_loss(self, potential: Potential) -> Tensor:
        """Estimate the loss of `potential` for `weighting: equal`, possibly on a sample."""
        return self.compute_loss(potential, get_trainable_parameters(potential))

    def start_evaluation(self, potential: Potential, stage: str) -> None:
        self.evaluated_loss = torch.nan

    def evaluate_batch(self, potential: Potential, batch: Any) -> None:
        """Accumulate the loss and the error metrics of `batch`."""
        self.evaluated_loss = float(self.compute_batch_loss(potential, batch))

    def finish_evaluation(self) -> tuple[float, list[Score]]:
        """Return the mean loss and the errors over all ranks, and reset them."""
        return self.evaluated_loss, []


class NamedTarget(BaseTarget):
    """A registered target, which configs and checkpoints name by its `type`."""

    kind: ClassVar[str]
    config_class: ClassVar[type[Config]]
    spec: dict[str, Any]  # Its type and resolved options, as plain values.
    trained_sections: tuple[str, ...] = ("vdW",)

    @classmethod
    def list_option_names(cls) -> list[str]:
        return list(get_option_defaults(cls.config_class))


def get_trainable_parameters(potential: Potential) -> Parameters:
    return {name: tensor for name, tensor in potential.named_parameters() if tensor.requires_grad}
