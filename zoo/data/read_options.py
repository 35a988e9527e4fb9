"""The options that determine how files are read."""

from dataclasses import dataclass, fields

from zoo.data import units
from zoo.errors import ConfigError, ZooError
from zoo.utils.config import Config


@dataclass(frozen=True)
class ReadOptions(Config):
    """The units and label keys of input files. None selects the file's or its format's default.

    Args:
        energy_unit: eV, meV, hartree, rydberg, kcal/mol or kJ/mol.
        length_unit: angstrom, bohr or nm.
        force_unit: Such as hartree/bohr. Defaults to the energy unit over the length unit.
        stress_unit: GPa, kbar or bar. Defaults to the energy unit over the length unit cubed.
        forces_are_gradients: Whether to negate the forces. Defaults to true for a key with `grad`.
        energy_key: The key of the energies, or `none` to ignore them.
        forces_key: The key of the forces, or `none` to ignore them.
        stress_key: The key of the stress, or `none` to ignore it.
        virial_key: The key of the virial (-stress * volume), or `none` to ignore it.
        inherited_options: The names of the options that were set for other files. Their values
            are subject to the unit checks, like a format's defaults.
        labels: False to read only the structures.
        prefers_free_energy: False for a format-1 model, which was trained on the energies at
            zero smearing.
        is_format_1: True for the files of a format-1 run, whose split indexes the frames that
            ASE's parsers yield.
    """

    section = "data."

    energy_unit: str | None = None
    length_unit: str | None = None
    force_unit: str | None = None
    stress_unit: str | None = None
    forces_are_gradients: bool | None = None
    energy_key: str | None = None
    forces_key: str | None = None
    stress_key: str | None = None
    virial_key: str | None = None
    inherited_options: tuple[str, ...] = ()
    labels: bool = True
    prefers_free_energy: bool = True
    is_format_1: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("energy_unit", "length_unit", "force_unit", "stress_unit"):
            if (unit := getattr(self, name)) is not None:
                try:
                    getattr(units, f"parse_{name}")(unit)
                except ZooError as error:
                    raise ConfigError(f"data.{name}", f"is invalid: {error}") from None

    def is_explicit(self, option: str) -> bool:
        """Return True if the user set `option` for these files, which disables its unit check."""
        return getattr(self, option) is not None and option not in self.inherited_options


# The names of the user-facing options.
READ_OPTIONS = [field.name for field in fields(ReadOptions) if field.default is None]
