"""Training targets. The total loss is the weighted sum of the targets' losses."""

from zoo.targets.base import BaseTarget
from zoo.targets.dimers import DimerTarget
from zoo.targets.energy import EnergyTarget
from zoo.targets.thermo import ThermoTarget

__all__ = ["BaseTarget", "DimerTarget", "EnergyTarget", "ThermoTarget"]
