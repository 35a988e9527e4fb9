"""Rules about the source that the import contracts cannot express."""

import re
from pathlib import Path

import pytest

import zoo

PACKAGE = Path(zoo.__file__).parent


@pytest.mark.parametrize(
    ("pattern", "allowed_directories"),
    [
        (r"torch(\.\w+)*\._[a-zA-Z]|\b_apply\b|\bctypes\b", {"backends"}),
        (r"(isinstance|issubclass)\(.*(Neural|Smirnoff)Potential", set()),
    ],
)
def test_source_pattern_occurs_only_in_allowed_directories(pattern, allowed_directories):
    paths = [path for path in PACKAGE.rglob("*.py") if re.search(pattern, path.read_text())]
    assert {path.relative_to(PACKAGE).parts[0] for path in paths} == allowed_directories
