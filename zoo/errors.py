"""Exceptions for invalid user input. The command line prints them without a traceback."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from os import PathLike


def _format_dotted_option(field: str) -> str:
    return f"--{field.removeprefix('.')}" if "." in field else f"`{field}`"


_option_formatter: ContextVar[Callable[[str], str]] = ContextVar(
    "option_formatter", default=_format_dotted_option
)


def format_option(field: str) -> str:
    """Return the option `field`, such as `data.val_size`, in the calling interface's syntax.

    A field without a section starts with a dot if it is also a command-line option.
    """
    return _option_formatter.get()(field)


@contextmanager
def use_option_formatter(formatter: Callable[[str], str]) -> Iterator[None]:
    """Set the `formatter` of `format_option`, for an interface that has other option names."""
    token = _option_formatter.set(formatter)
    try:
        yield
    finally:
        _option_formatter.reset(token)


class ZooError(Exception):
    """Invalid input or configuration."""

    target_number: int | None = None  # The 1-based index of the target that caused it.

    def format_message(self) -> str:
        return super().__str__()

    def __str__(self) -> str:
        prefix = f"Target {self.target_number}: " if self.target_number else ""
        return prefix + self.format_message()


class ConfigError(ZooError):
    """An option has an invalid value. `cause` continues the sentence that starts with its name."""

    def __init__(self, field: str, cause: str) -> None:
        super().__init__(field, cause)
        self.field, self.cause, self.option = field.removeprefix("."), cause, format_option(field)

    def format_message(self) -> str:
        return f"{self.option} {self.cause}"


class UnknownOptionError(ConfigError):
    """An option does not exist. `cause` is a complete message."""

    def format_message(self) -> str:
        return self.cause


class FileError(ZooError):
    """A file is missing, unreadable or invalid.

    Args:
        location: A position in the file, such as "line 7" or "entry 2".
        frame: The number of the frame in the file, from 1.
    """

    def __init__(
        self,
        path: str | PathLike[str],
        cause: str,
        location: str | None = None,
        frame: int | None = None,
    ) -> None:
        super().__init__(path, cause, location, frame)
        self.path, self.cause, self.location, self.frame = path, cause, location, frame

    def format_message(self) -> str:
        parts = [str(self.path), f"frame {self.frame}" if self.frame else None, self.location]
        return f"{', '.join(filter(None, parts))}: {self.cause}"


class MissingExtraError(ZooError):
    """An optional library is not installed."""


def summarize_error(error: BaseException) -> str:
    """Return the first line of a library's error message, to quote as a cause."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
