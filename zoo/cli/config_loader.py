"""The YAML loader for configs and for the values of options.

PyYAML follows YAML 1.1, where `1:30:00` is 5400, `010` is 8 and `1e-3` is a string, and it keeps
the last of two duplicate keys. This loader reads numbers as decimals, and rejects duplicate keys.
"""

import re
from typing import Any

import yaml
from jsonargparse import set_loader

from zoo.errors import ZooError
from zoo.utils.resolved_defaults import remove_derived_values

PARSER_MODE = "zoo_yaml"
SECTIONS = ("model", "data", "trainer")
# An empty value for these keys would silently select the bundled data or a new network.
FILE_KEYS = ("path", "test_path", "dataset", "start_from", "force_field")
TAG_PREFIX = "tag:yaml.org,2002:"
NUMBER_PATTERNS = {
    "int": r"[-+]?\d+(_\d+)*$",
    "float": r"[-+]?((\d+(_\d+)*\.?\d*|\.\d+)([eE][-+]?\d+)?|\.(inf|Inf|INF))$|\.(nan|NaN|NAN)$",
}


def _check_unique_keys(node: yaml.MappingNode, prefix: str, key_lines: dict[str, int]) -> None:
    """Raise `ZooError` if a key occurs twice. `a.b: 1` and `a: {b: 1}` define the same key."""
    for key, value in node.value:
        name, line = f"{prefix}{key.value}", key.start_mark.line + 1
        if name in key_lines:
            raise ZooError(f"Duplicate key {name!r} in lines {key_lines[name]} and {line}.")
        key_lines[name] = line
        if isinstance(value, yaml.MappingNode):
            _check_unique_keys(value, f"{name}.", key_lines)


class ConfigLoader(yaml.SafeLoader):
    """A safe loader with decimal numbers, no timestamps, and checks of the mapping keys."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        character: [
            (tag, pattern)
            for tag, pattern in resolvers
            if tag.removeprefix(TAG_PREFIX) not in ("timestamp", *NUMBER_PATTERNS)
        ]
        for character, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        _check_unique_keys(node, "", {})
        for key, value in node.value:
            if str(key.value).rpartition(".")[2] in FILE_KEYS and value.value == "":
                raise ZooError(
                    f"Key {key.value!r} in line {key.start_mark.line + 1} has no value. "
                    "Expected a file path, or null for the default."
                )
        return node


for _type, _pattern in NUMBER_PATTERNS.items():
    ConfigLoader.add_implicit_resolver(TAG_PREFIX + _type, re.compile(_pattern), "+-.0123456789")
ConfigLoader.add_constructor(TAG_PREFIX + "int", lambda _, node: int(node.value))


def _replace_empty_mappings(mapping: dict) -> dict:
    """Replace `{}` values with None, since jsonargparse ignores unknown keys with a `{}` value."""
    return {key: None if value == {} else value for key, value in mapping.items()}


def load_config(text: str) -> Any:
    """Parse `text` as YAML, and omit the sections that are empty or contain only comments."""
    config = yaml.load(text, ConfigLoader)
    if not isinstance(config, dict):
        return config
    remove_derived_values(config)
    config = _replace_empty_mappings(config)
    for section in config.keys() & SECTIONS:
        if config[section] is None:
            del config[section]
        elif isinstance(config[section], dict):
            config[section] = _replace_empty_mappings(config[section])
    return config


set_loader(PARSER_MODE, load_config, exceptions=(yaml.YAMLError,))
