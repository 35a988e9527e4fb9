"""Obtaining one compiled model: from the cache, or from a compiler process."""

import logging
import os
import shutil
import subprocess
import sys
from functools import cache

from zoo.backends.compiled.compile_key import PACKAGE_DIRECTORY, CompileKey
from zoo.backends.compiled.model import CompiledModel
from zoo.errors import summarize_error

log = logging.getLogger(__name__)
EAGER_SECONDS_BEFORE_COMPILING = 1.0  # A shorter job never starts the compiler.


@cache
def _has_compiler() -> bool:
    default_name = {"darwin": "clang++", "win32": "cl"}.get(sys.platform, "g++")
    name = os.environ.get("CXX", default_name)
    if shutil.which(name):
        return True
    log.warning(
        "C++ compiler %r not found. Install it or set CXX to run about twice as fast.", name
    )
    return False


class Compilation:
    """The compilation state of `key` in this process. `model` is None until it is loaded."""

    def __init__(self, key: CompileKey, worker_module: str) -> None:
        self.key, self.worker_module = key, worker_module
        self.model: CompiledModel | None = None
        self.process: subprocess.Popen | None = None
        self.eager_seconds: float | None = None
        self.is_finished = False  # Loaded or failed.
        if key.is_built():
            self._load_model()

    @property
    def is_running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def record_eager_time(self, seconds: float) -> None:
        # The first call does not count, since it imports libraries and computes the constants.
        self.eager_seconds = 0.0 if self.eager_seconds is None else self.eager_seconds + seconds
        if self.eager_seconds > EAGER_SECONDS_BEFORE_COMPILING:
            self.poll_compiler(should_wait=False)

    def poll_compiler(self, should_wait: bool) -> None:
        """Start the compiler if it has not started, and load its result if it has exited."""
        if not self.is_finished and self.process is None:
            self._start_compiler(is_background=not should_wait)
        if self.is_finished or self.process is None:
            return
        if should_wait:
            self.process.wait()
        if self.is_running:
            return
        if self.key.is_built():
            self._load_model()
        else:
            self._report_failure(f"see {self.key.log_path}")

    def _start_compiler(self, is_background: bool) -> None:
        if not _has_compiler():
            self.is_finished = True
            return
        # -P keeps the working directory off the import path.
        command = [sys.executable, "-P", "-m", self.worker_module, self.key.to_json()]
        if is_background and shutil.which("nice"):
            command = ["nice", "-n", "19", *command]
        search_path = filter(None, [os.environ.get("PYTHONPATH"), str(PACKAGE_DIRECTORY.parent)])
        try:
            self.key.directory.mkdir(parents=True, exist_ok=True)
            with self.key.log_path.open("a") as output:
                # In a separate process group it receives no SIGINT, and completes the cache entry.
                self.process = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    env=os.environ | {"PYTHONPATH": os.pathsep.join(search_path)},
                    process_group=0 if os.name == "posix" else None,
                )
        except OSError as error:
            self._report_failure(summarize_error(error))

    def _load_model(self) -> None:
        try:
            self.model, self.is_finished = self.key.load_model(self.key.program_paths), True
        except Exception as error:  # A corrupt Triton program raises any type.
            self._report_failure(f"{summarize_error(error)}; delete {self.key.directory} to retry")

    def _report_failure(self, cause: str) -> None:
        self.is_finished = True
        log.warning("Compilation failed (%s). Falling back to the slower eager mode.", cause)
