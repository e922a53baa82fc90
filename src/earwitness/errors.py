"""Failures that a user can mend. The command line prints each as one line, with no traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


class EarwitnessError(Exception):
    """Bad input, or something missing. The message names the file and the cause. Exit status 1."""


class UsageError(EarwitnessError):
    """A setting that makes no sense, whatever the input. Exit status 2."""


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turn a failed import inside the block into one line with the install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise EarwitnessError(
            f"{purpose} needs {error.name}: in the earwitness folder, run pip install '.[{extra}]'"
        ) from error
