"""The elements and attributes that the SMIRNOFF specification defines, and their validation.

Files are validated when they are read from disk, but not when they are read from a checkpoint.
"""

import re
from difflib import get_close_matches
from typing import NamedTuple

from zoo.potentials.smirnoff.force_field import ROOT_CHOICES, SECTION_CHOICES, count_torsion_terms
from zoo.potentials.smirnoff.nagl import MODEL_FILE, MODEL_HASH
from zoo.potentials.smirnoff.offxml import UNITLESS, Element, parse_xml


class SectionSchema(NamedTuple):
    versions: tuple[str, ...] = ("0.3",)
    attributes: tuple[str, ...] = ()  # In addition to those of `SECTION_CHOICES`.
    parameter_tag: str | None = None
    parameter_attributes: tuple[str, ...] = ()
    indexed_attributes: tuple[str, ...] = ()  # With a suffix from 1 upward, such as k1.


BOND_ORDER_ATTRIBUTES = ("fractional_bondorder_method", "fractional_bondorder_interpolation")
NONBONDED_ATTRIBUTES = ("scale12", "scale13", "scale14", "scale15", "cutoff", "switch_width")
TORSION_TERM_ATTRIBUTES = ("k", "periodicity", "phase", "idivf")
SCHEMAS = {
    "Author": SectionSchema(),
    "Date": SectionSchema(),
    "Constraints": SectionSchema(("0.3",), (), "Constraint", ("distance",)),
    "Bonds": SectionSchema(("0.3", "0.4"), BOND_ORDER_ATTRIBUTES, "Bond", ("k", "length")),
    "Angles": SectionSchema(("0.3",), (), "Angle", ("k", "angle")),
    "ProperTorsions": SectionSchema(
        ("0.3", "0.4"),
        ("default_idivf", *BOND_ORDER_ATTRIBUTES),
        "Proper",
        indexed_attributes=TORSION_TERM_ATTRIBUTES,
    ),
    "ImproperTorsions": SectionSchema(
        ("0.3",), ("default_idivf",), "Improper", indexed_attributes=TORSION_TERM_ATTRIBUTES
    ),
    "vdW": SectionSchema(
        ("0.3", "0.4", "0.5"),
        (*NONBONDED_ATTRIBUTES, "long_range_dispersion"),
        "Atom",
        ("epsilon", "sigma", "rmin_half"),
    ),
    "Electrostatics": SectionSchema(
        ("0.3", "0.4"),
        (
            *NONBONDED_ATTRIBUTES,
            "solvent_dielectric",  # Used only by reaction fields, which are unsupported.
        ),
    ),
    "LibraryCharges": SectionSchema(parameter_tag="LibraryCharge", indexed_attributes=("charge",)),
    "ToolkitAM1BCC": SectionSchema(),
    "NAGLCharges": SectionSchema(
        attributes=("model_file", "model_file_hash", "digital_object_identifier")
    ),
}
CHARGE_SECTIONS = ("LibraryCharges", "ToolkitAM1BCC", "NAGLCharges")
# Attributes that have no effect on the energy, on any element. ForceBalance writes the last two.
COSMETIC_ATTRIBUTES = (
    *("id", "parent_id", "name", "description", "comment", "note", "source", "reference", "doi"),
    *("parameterize", "parameter_eval"),
)


def _reject_unknown_attributes(element: Element, allowed: list[str]) -> None:
    for name in element.attributes:
        if name not in (*allowed, *COSMETIC_ATTRIBUTES) and not name.startswith(("xmlns", "xsi:")):
            matches = get_close_matches(name, allowed, n=1)
            hint = (
                f"The closest match is {matches[0]}" if matches else "Use `comment` for annotations"
            )
            raise element.create_error(f"{element.tag} has the unknown attribute {name}. {hint}")


def _validate_parameter(element: Element, section: Element) -> None:
    schema, attributes = SCHEMAS[section.tag], element.attributes
    if element.tag != schema.parameter_tag:
        expected = schema.parameter_tag or "no elements"
        raise element.create_error(f"{section.tag} contains {element.tag}, expected {expected}")
    if element.children:
        child = element.children[0]
        raise child.create_error(f"{element.tag} contains {child.tag}, expected no elements")
    if section.tag == "LibraryCharges":
        index_count = len(re.findall(r":0*[1-9]\d*\]", element.get_attribute("smirks")))
    else:
        index_count = count_torsion_terms(element)
    indexed_names = [
        f"{name}{n + 1}" for name in schema.indexed_attributes for n in range(index_count)
    ]
    for name in attributes:
        stem = name.rstrip("0123456789")
        if stem in schema.indexed_attributes and stem != name and name not in indexed_names:
            index = name.removeprefix(stem)
            missing = f"a tagged atom {index}" if stem == "charge" else f"k{index}"
            raise element.create_error(f"{element.tag} has {name} without {missing}")
    _reject_unknown_attributes(element, ["smirks", *schema.parameter_attributes, *indexed_names])
    if "sigma" in attributes and "rmin_half" in attributes:
        raise element.create_error(f"{element.tag} has both sigma and rmin_half. Remove one")
    for name in indexed_names:
        if name.startswith("periodicity") and not element.parse_value(name, UNITLESS).is_integer():
            raise element.create_error(f"{name} must be an integer, not {attributes[name]}")


def _validate_section(section: Element) -> None:
    schema, attributes = SCHEMAS[section.tag], section.attributes
    if (version := attributes.get("version", "0.3").strip()) not in schema.versions:
        raise section.create_error(
            f"{section.tag} with version={version!r} is not supported. "
            f"The supported versions are {', '.join(schema.versions)}"
        )
    choices = SECTION_CHOICES.get(section.tag, ())
    _reject_unknown_attributes(section, ["version", *choices, *schema.attributes])
    if (dispersion := attributes.get("long_range_dispersion", "isotropic")) != "isotropic":
        raise section.create_error(
            f"vdW with long_range_dispersion={dispersion!r} is not supported. "
            "Periodic systems always include the isotropic dispersion correction"
        )
    is_supported_model = attributes.get("model_file", MODEL_FILE) == MODEL_FILE
    if is_supported_model and attributes.get("model_file_hash", MODEL_HASH) != MODEL_HASH:
        raise section.create_error(
            f"model_file_hash is not the SHA-256 of {MODEL_FILE}: expected {MODEL_HASH}"
        )
    for element in section.children:
        _validate_parameter(element, section)


def validate_files(files: dict[str, str]) -> None:
    """Raise FileError for any content that `SmirnoffForceField` would ignore.

    Args:
        files: The text of each file by name, which `SmirnoffForceField` has parsed.
    """
    roots = [parse_xml(name, text) for name, text in files.items()]
    for root in roots:
        _reject_unknown_attributes(root, list(ROOT_CHOICES))
    sections = [section for root in roots for section in root.children]
    has_electrostatics = any(section.tag == "Electrostatics" for section in sections)
    for section in sections:
        _validate_section(section)
        if section.tag in CHARGE_SECTIONS and not has_electrostatics:
            raise section.create_error(
                f"{section.tag} assigns charges, but there is no Electrostatics section"
            )
