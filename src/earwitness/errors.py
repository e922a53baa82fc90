"""Failures that a user can mend. The command line prints each as one line, with no traceback."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

T = TypeVar("T")


class EarwitnessError(Exception):
    """Bad input, or something missing. The message names the file and the cause. Exit status 1."""


class UsageError(EarwitnessError):
    """A setting that makes no sense, whatever the input. Exit status 2."""


@dataclass
class Notes:
    """Messages for the user beside a command's results, one line each. A failure sets the exit status."""

    failures: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@contextmanager
def noting_failure(lines: list[str]) -> Iterator[None]:
    """Adds an EarwitnessError to `lines`, so that other files can go on. A UsageError is still raised."""
    try:
        yield
    except UsageError:
        raise
    except EarwitnessError as error:
        lines.append(str(error))


def first_fault(error: ValidationError, *place: str) -> str:
    """A validation error in one line, such as "events.3.start: Input should be a valid number"."""
    fault = error.errors()[0]
    return f"{'.'.join(map(str, (*place, *fault['loc']))) or 'the top level'}: {fault['msg']}"


def checked(kind: type[T], value: object, *name: str) -> T:
    """An argument as the type that it should have, or a UsageError that names it."""
    try:
        return TypeAdapter(kind).validate_python(value)
    except ValidationError as error:
        raise UsageError(first_fault(error, *name)) from None


@contextmanager
def explained(what: str, *kinds: type[Exception]) -> Iterator[None]:
    """Turns an exception of these kinds into an EarwitnessError that gives `what` and then the cause."""
    try:
        yield
    except kinds as error:
        cause = first_fault(error) if isinstance(error, ValidationError) else getattr(error, "strerror", "")
        raise EarwitnessError(f"{what}: {cause or error}") from error


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turn a failed import inside the block into one line with the install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        advice = f"in the earwitness folder, run pip install '.[{extra}]'"
        raise EarwitnessError(f"{purpose} needs {error.name}: {advice}") from error
