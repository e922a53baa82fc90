"""JSON files, checked against a type and, where earwitness stored them, against a format version."""

import json
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from earwitness.errors import EarwitnessError, explained
from earwitness.io.reading import read_bytes, read_text

T = TypeVar("T")


def read_json(path: Path, kind: type[T]) -> T:
    try:
        content = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise EarwitnessError(f"{path}: line {error.lineno}: not valid JSON: {error.msg}") from error
    except RecursionError as error:
        raise EarwitnessError(f"{path}: not valid JSON: it is nested too deeply") from error
    return validate(path, content, kind)


def validate(path: Path, content: Any, kind: type[T]) -> T:
    with explained(str(path), ValidationError):
        return TypeAdapter(kind).validate_python(content)


def check_version(path: Path, found: object, newest: int) -> None:
    """Refuse a stored file that a later release wrote."""
    if isinstance(found, int) and found > newest:
        raise EarwitnessError(f"{path}: its format version {found} needs a newer earwitness")


def parse_stored(path: Path, content: bytes | str, kind: type[T], newest: int, what: str) -> T:
    """Parse JSON that earwitness wrote, with a `format_version`. `what` names its kind in an error."""
    try:
        fields = json.loads(content)
        check_version(path, fields["format_version"], newest)
        return TypeAdapter(kind).validate_python(fields)
    except (ValueError, KeyError, TypeError) as error:
        raise EarwitnessError(f"{path}: damaged, or not {what}") from error


def read_stored(path: Path, kind: type[T], newest: int, what: str) -> T:
    return parse_stored(path, read_bytes(path), kind, newest, what)
