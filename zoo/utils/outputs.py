"""Validation and locking of user-specified output files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from zoo.errors import FileError


@contextmanager
def lock_output(name: str | None) -> Iterator[None]:
    """Lock the output `name`, and the files that share its stem, against other processes."""
    if name is None:  # The default output is in a new directory.
        yield
        return
    output = Path(name).expanduser()
    lock_path = output.parent / f".{output.stem}.lock"
    try:
        lock = FileLock(lock_path).acquire(blocking=False)
    except Timeout:
        raise FileError(output, "another zoo command is writing it. Change --output.") from None
    except OSError as error:
        raise FileError(output, f"cannot be written: {error.strerror}.") from None
    with lock:
        try:
            yield
        finally:
            with suppress(OSError):  # Windows cannot delete an open file.
                lock_path.unlink()


def validate_output_path(name: str, suffixes: tuple[str, ...], overwrite: bool) -> Path:
    output = Path(name).expanduser()
    if output.is_dir() or name.endswith(("/", os.sep)):
        example = f"{output / 'result'}{suffixes[0]}"
        raise FileError(name, f"is a directory. Expected a file path, such as {example}.")
    if output.suffix.lower() not in ("", *suffixes):
        raise FileError(
            output, f"the output suffix must be {' or '.join(suffixes)}, not {output.suffix}."
        )
    if output.exists() and not overwrite:
        raise FileError(output, "exists already. Pass --overwrite to replace it.")
    return output
