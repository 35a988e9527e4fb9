"""One virtual environment per baseline, since their requirements conflict."""

import os
import subprocess
import sys
import venv
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock

from zoo.utils.files import get_cache_directory

TORCH_REQUIREMENT = f"torch=={version('torch').split('+')[0]}"
REQUIREMENTS = {
    "mace": [TORCH_REQUIREMENT, "mace-torch==0.3.17"],
    "nequip": [TORCH_REQUIREMENT, "nequip~=0.19.0"],
    "e3x": ["e3x==1.0.2", "jax~=0.10.0", "optax", "ase"],
}
CUDA_REQUIREMENTS = {"mace": ["mace-torch[cueq,cueq-cuda-13]"]}


@FileLock(get_cache_directory("benchmark") / "lock")
def ensure_interpreter(program: str, device: str) -> Path:
    """Return a Python interpreter with `program` installed, creating its environment if needed.

    An environment variable such as MACE_PYTHON overrides the interpreter.
    """
    if program == "zoo":
        return Path(sys.executable)
    if preinstalled := os.environ.get(f"{program.upper()}_PYTHON"):
        return Path(preinstalled)
    directory = get_cache_directory("benchmark") / program
    python, requirements_file = directory / "bin" / "python", directory / "requirements.txt"
    requirements = REQUIREMENTS[program]
    if device == "cuda":
        requirements = requirements + CUDA_REQUIREMENTS.get(program, [])
    if not requirements_file.exists() or requirements_file.read_text().splitlines() != requirements:
        venv.create(directory, with_pip=True, clear=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *requirements], check=True)
        requirements_file.write_text("\n".join(requirements))
    return python
