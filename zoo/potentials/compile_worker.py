"""The compiler process: `python -m zoo.potentials.compile_worker KEY_AS_JSON`."""

import json
import sys

from zoo.backends.compiled.build import run_compiler
from zoo.backends.compiled.compile_key import CompileKey
from zoo.potentials.registry import NETWORKS
from zoo.utils.config import build_from_spec

if __name__ == "__main__":
    key = CompileKey(**json.loads(sys.argv[1]))
    run_compiler(key, lambda: build_from_spec(json.loads(key.spec), NETWORKS))
