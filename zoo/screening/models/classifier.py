"""The base class of classifiers."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from torch import Tensor, nn

from zoo.screening.data.guesses import GuessBatch
from zoo.screening.models.descriptors import DescriptorEncoder


class Layout(NamedTuple):
    """The properties of the training table that determine a classifier's shape and domain."""

    elements: list[int]
    descriptors: dict[str, int]  # The number of values of each descriptor.
    max_atoms: int
    reaction_classes: list[str] | None = None  # The frequent classes of the training split.


class Classifier(nn.Module, ABC):
    """A binary classifier of guesses. Its constructor takes annotated options with defaults."""

    max_atoms: int | None = None

    @abstractmethod
    def build_layers(self, layout: Layout) -> None:
        """Create the parameters and buffers, whose shapes depend on `layout`."""

    @abstractmethod
    def encode_batch(self, batch: GuessBatch, descriptors: DescriptorEncoder) -> Tensor:
        """Return the inputs [guesses, ...], which are parameter-free and computed once per run."""

    def fit_normalization(self, inputs: Tensor) -> None:
        """Estimate normalization statistics from the training `inputs`."""

    def detect_outliers(self, inputs: Tensor) -> Tensor:
        """Return a mask [guesses] of the `inputs` that are outside the training distribution."""
        return inputs.new_zeros(len(inputs)).bool()

    @abstractmethod
    def forward(self, inputs: Tensor) -> Tensor:
        """Return logits [guesses, members]. Members train independently and are averaged."""
