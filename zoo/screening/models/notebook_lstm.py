"""The LSTM classifier of Jackson Burns's XTBTSScreener notebook, unchanged for comparison."""

from typing import Annotated

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from zoo.screening.data.guesses import GuessBatch
from zoo.screening.models.classifier import Classifier, Layout
from zoo.screening.models.descriptors import DescriptorEncoder
from zoo.utils.config import Range

COLUMN_COUNT = 6  # Center number, atomic number, type, x, y and z.


class NotebookLSTM(Classifier):
    """An LSTM over the columns of an unnormalized matrix of descriptor rows and atom rows.

    Args:
        rows: Minimum number of matrix rows. It is increased to fit the training table.
        hidden: Size of the hidden state.
    """

    def __init__(
        self, rows: Annotated[int, Range(1, 2000)] = 60, hidden: Annotated[int, Range(1, 1024)] = 6
    ) -> None:
        super().__init__()
        self.rows, self.hidden = rows, hidden

    def build_layers(self, layout: Layout) -> None:
        descriptor_rows = sum(-(-width // COLUMN_COUNT) for width in layout.descriptors.values())
        self.rows = max(self.rows, descriptor_rows + layout.max_atoms)
        self.max_atoms = self.rows - descriptor_rows
        self.lstm = nn.LSTM(self.rows, self.hidden, batch_first=True)
        self.output = nn.Linear(self.hidden, 1)
        for name, parameter in self.named_parameters():
            (nn.init.zeros_ if "bias" in name else nn.init.xavier_uniform_)(parameter)
            parameter.requires_grad_("bias_hh" not in name)  # The notebook's LSTM has one bias.

    def encode_batch(self, batch: GuessBatch, descriptors: DescriptorEncoder) -> Tensor:
        """Return the zero-padded matrices [guesses, rows, 6]."""
        center_numbers = batch.mask.cumsum(1) * batch.mask
        identifiers = torch.stack([center_numbers, batch.numbers, 0 * center_numbers], 2)
        blocks = [
            pad(values, (0, -values.shape[1] % COLUMN_COUNT)).unflatten(1, (-1, COLUMN_COUNT))
            for values in (batch.descriptors[name] for name in descriptors.widths)
        ]
        matrix = torch.cat([*blocks, torch.cat([identifiers, batch.positions], 2)], 1)
        return pad(matrix, (0, 0, 0, self.rows - matrix.shape[1])).float()

    def forward(self, inputs: Tensor) -> Tensor:
        return self.output(self.lstm(inputs.mT)[0][:, -1])
