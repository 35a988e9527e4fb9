"""Error metrics that accumulate over batches and ranks."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torchmetrics import Metric

from zoo.targets.base import Score


class ErrorMetrics(Metric):
    """A target's mean loss, and the MAE and RMSE of its quantities.

    Args:
        quantities: The displayed name and unit of each quantity, by its key in `update`.
        unit_size: The displayed energy unit in eV.
    """

    loss_sums: Tensor  # [2] the frame count, and the loss summed over frames
    error_sums: Tensor  # [quantities, 3] the label count, and the absolute and the squared errors

    def __init__(self, quantities: Mapping[str, tuple[str, str]], unit_size: float) -> None:
        super().__init__()
        self.quantities, self.unit_size = quantities, unit_size
        self.add_state("loss_sums", torch.zeros(2), dist_reduce_fx="sum")
        self.add_state("error_sums", torch.zeros(len(quantities), 3), dist_reduce_fx="sum")
        self.set_dtype(torch.float64)

    def update(
        self, loss: Tensor, frame_count: int, pairs: Mapping[str, tuple[Tensor, Tensor]]
    ) -> None:
        """Add a batch's mean `loss`, and the predictions and labels of some quantities."""
        rows = []
        for key in self.quantities:
            predicted, labels = pairs.get(key, (self.loss_sums[:0],) * 2)
            is_labeled = ~labels.isnan()  # Indexing with it would synchronize with the host.
            errors = torch.where(is_labeled, predicted - labels, 0.0).abs()
            rows.append(torch.stack([is_labeled.sum(), errors.sum(), errors.square().sum()]))
        self.error_sums = self.error_sums + torch.stack(rows)
        self.loss_sums = self.loss_sums + frame_count * torch.stack([torch.ones_like(loss), loss])

    def compute(self) -> tuple[Tensor, Tensor]:
        return self.loss_sums[1] / self.loss_sums[0], self.error_sums.flatten()

    def collect_results(self) -> tuple[float, list[Score]]:
        """Return the loss, and the errors of the quantities that had labels. Then reset them."""
        loss, sums = self.compute()
        self.reset()
        size, rows = self.unit_size, sums.view(-1, 3).tolist()
        return float(loss), [
            Score(*names, absolute / count / size, (squared / count) ** 0.5 / size)
            for names, (count, absolute, squared) in zip(
                self.quantities.values(), rows, strict=True
            )
            if count
        ]
