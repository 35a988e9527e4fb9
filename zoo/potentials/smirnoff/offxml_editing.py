"""Edits to the text of .offxml files that preserve every other byte."""

import re
from collections.abc import Iterable

from zoo.potentials.smirnoff.force_field import ParameterValue
from zoo.potentials.smirnoff.offxml import NUMBER_PATTERN, parse_xml

ATTRIBUTE_PATTERN = re.compile(
    rf"""\s([\w:]+)\s*=\s*(["'])\s*(?P<number>{NUMBER_PATTERN})?.*?\2""".encode(), re.DOTALL
)


def replace_empty_sections(text: str, tag: str, replacement: str) -> str:
    """Substitute `replacement` for each section `tag`, which must have no child elements."""
    data, name = bytearray(text.encode()), re.escape(tag)
    pattern = re.compile(
        rf"""<{name}(?:"[^"]*"|'[^']*'|[^"'/>])*(?:/>|>.*?</{name}\s*>)""".encode(), re.DOTALL
    )
    for section in reversed(parse_xml("", text).children):
        if match := pattern.match(data, section.byte_offset):
            data[match.start() : match.end()] = replacement.encode()
    return data.decode()


def replace_values(text: str, values: Iterable[ParameterValue]) -> str:
    """Write each of `values` to its attribute in `text`, in the unit that the attribute has."""
    data, edits = text.encode(), []
    for value in values:
        matches = ATTRIBUTE_PATTERN.finditer(data, value.element.byte_offset)
        match = next(match for match in matches if match[1].decode() == value.attribute)
        edits.append((*match.span("number"), f"{value.value / value.unit_size:.13g}"))
    output = bytearray(data)
    for start, end, replacement in sorted(edits, reverse=True):
        output[start:end] = replacement.encode()
    return output.decode()
