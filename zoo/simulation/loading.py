"""Input structures with a calculator attached."""

from pathlib import Path

from ase import Atoms

from zoo.data.structure import StructureConfig, build_structures
from zoo.errors import ConfigError, FileError, format_option
from zoo.integrations.ase import Calculator

DEFAULT_CONFIG = StructureConfig()


def load_structures(
    source: str | Path, calculator: Calculator, config: StructureConfig = DEFAULT_CONFIG
) -> list[Atoms]:
    """Return the selected structures of a file, or a conformer of a SMILES, with `calculator`."""
    if config.smiles and not calculator.potential.capabilities.topology:
        raise ConfigError("smiles", "requires a SMIRNOFF force field, but the model is a network.")
    structures = build_structures(str(source), config)
    for atoms in structures:
        atoms.calc = calculator
    return structures


def load_structure(
    source: str | Path, calculator: Calculator, config: StructureConfig = DEFAULT_CONFIG
) -> Atoms:
    """Call `load_structures`, and require that it selects exactly one structure."""
    structures = load_structures(source, calculator, config)
    if len(structures) > 1:
        raise FileError(
            source,
            f"has {len(structures):,} separate structures, expected 1. "
            f"Select one with {format_option('frame')} N.",
        )
    return structures[0]
