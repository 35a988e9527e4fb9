"""Availability checks for optional dependencies."""

import sys
from importlib.util import find_spec

from zoo.errors import MissingExtraError

# These match the environment markers in pyproject.toml.
MODULES_WITHOUT_PYTHON_315_BUILD = {"h5py", "openmm", "packmol", "pymbar"}


def require_extra(extra: str | None, module: str, feature: str) -> None:
    """Raise `MissingExtraError` with the install command if `module` is missing.

    Args:
        extra: The extra that installs `module`, or None for a default dependency.
        feature: The feature that requires `module`, as the subject of the message.
    """
    parts = module.split(".")
    if all(find_spec(".".join(parts[: end + 1])) for end in range(len(parts))):
        return
    if module in MODULES_WITHOUT_PYTHON_315_BUILD and sys.version_info >= (3, 15):
        raise MissingExtraError(
            f"{feature} needs {module}, which has no build for Python 3.15. Use Python 3.14."
        )
    requirement = f"'.[{extra}]'" if extra else "."
    raise MissingExtraError(
        f"{feature} needs {module}. In zoo's source directory, run: pip install {requirement}"
    )
