"""The electronic states and the compositions for which a network's training data is valid."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from ase import Atoms

from zoo.data.compositions import is_in_row_span
from zoo.data.electronic_state import read_state
from zoo.data.frames import Subset
from zoo.data.selection import fill_unspecified_spins
from zoo.errors import ZooError


def _format_values(values: Iterable[float]) -> str:
    return " or ".join(f"{value:g}" for value in values)


class TrainingDomain(NamedTuple):
    """The charges, spins and compositions of the training data. None means unrestricted."""

    charges: list[float] | None = None  # e
    spins: list[float] | None = None  # As stated, or else the lowest multiplicity of the frame.
    # Orthonormal rows of element counts, by atomic number. The reference energies are determined
    # only for formulas in their span.
    composition_basis: list[list[float]] | None = None

    def check_state(self, atoms: Atoms) -> None:
        """Raise ZooError if `atoms` has a charge outside `charges` or a spin outside `spins`."""
        charge, spin, is_multiplicity = read_state(atoms)
        if charge is not None and self.charges is not None and charge not in self.charges:
            raise ZooError(
                f"has the charge {charge:g}, and the model was trained on "
                f"{_format_values(self.charges)}"
            )
        # A neutral isolated atom has its element's ground state, whatever the molecules have.
        is_isolated_atom = len(atoms) == 1 and not charge
        if spin is None or self.spins is None or spin in self.spins or is_isolated_atom:
            return
        # A singlet is 0 or 1 under a key such as `spin`, and a doublet may be 0.5.
        singlet_values = (1,) if is_multiplicity else (0, 1)
        if spin in singlet_values and {0, 1}.intersection(self.spins):
            return
        if {spin, *self.spins} >= {0.5, 2} and spin in (0.5, 2):
            return
        raise ZooError(
            f"has the {'multiplicity' if is_multiplicity else 'spin'} {spin:g}, and the model was "
            f"trained on {_format_values(self.spins)}"
        )

    def check_frames(self, subset: Subset) -> None:
        """Apply `check_state` to one frame of each state."""
        frames, indices = subset.frames, subset.indices
        columns = frames.columns
        states = [columns.charge[indices], columns.spin[indices], columns.sizes[indices] == 1]
        examples = np.unique(np.nan_to_num(states, nan=-1), axis=1, return_index=True)[1]
        for index in np.sort(indices[examples]):
            frames.apply_to_frame(index, self.check_state)

    def has_reference_energy(self, numbers: np.ndarray) -> bool:
        """Return True if the composition of `numbers` is in the span of `composition_basis`."""
        if self.composition_basis is None:
            return True
        basis = np.array(self.composition_basis)
        counts = np.bincount(numbers, minlength=basis.shape[1])
        return bool(is_in_row_span(basis, counts[None])[0])


def list_states(subsets: Sequence[Subset]) -> tuple[list[float], list[float]]:
    """Return the distinct charges and spins of the frames, as `TrainingDomain` stores them."""
    charges, spins = set(), set()
    for subset in subsets:
        columns = subset.frames.columns
        stated = columns.spin[subset.indices]
        charges.update(np.unique(columns.charge[subset.indices]).tolist())
        filled = fill_unspecified_spins(subset, stated, stated)
        spins.update(np.unique(filled[~np.isnan(filled)]).tolist())
    return sorted(charges), sorted(spins)
