"""Fitting a network's reference energies (E0) before training and before each validation."""

from typing import Any

from lightning.pytorch import Callback, Trainer

from zoo.errors import ZooError
from zoo.potentials.reference_energy_fit import ReferenceEnergyFitter, initialize_potential
from zoo.targets.energy import EnergyTarget


class ReferenceEnergyCallback(Callback):
    """Fits the reference energies (E0), and refits them at each validation if `should_refit`.

    Each element's value is fitted to the first target that has total energies for that element.
    """

    def __init__(self, should_refit: bool) -> None:
        self.should_refit = should_refit
        self.fitters: list[ReferenceEnergyFitter] = []

    def on_fit_start(self, trainer: Trainer, module: Any) -> None:
        potential, targets, self.fitters = module.potential, module.composite.frame_targets, []
        if not (targets or potential.elements):
            raise ZooError(
                "A new network needs an energy or dimer target in --model.targets to define its "
                "elements."
            )
        is_total = {x: isinstance(x, EnergyTarget) and not x.is_relative for x in targets}
        for target in sorted(targets, key=is_total.__getitem__, reverse=True):
            fixed = {number for fitter in self.fitters for number in fitter.free_elements}
            train = target.splits["train"]
            self.fitters.append(ReferenceEnergyFitter(potential, train, is_total[target], fixed))
        if targets and trainer.ckpt_path is None:
            initialize_potential(potential, self.fitters)

    def on_validation_start(self, trainer: Trainer, module: Any) -> None:
        if trainer.state.fn != "fit" or trainer.sanity_checking:
            return
        for fitter in self.fitters:
            if self.should_refit:
                fitter.refit_offsets()
            fitter.match_isolated_atoms()
