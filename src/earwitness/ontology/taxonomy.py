"""The names that an annotation may use, at three levels, from a TOML file that users write."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, Field, ValidationError, field_validator, model_validator

from earwitness.errors import EarwitnessError
from earwitness.io.documents import check_version
from earwitness.io.reading import read_text
from earwitness.io.tables import label_key

FORMAT_VERSION = 1
BUILT_IN = Path(__file__).with_name("kitchen.toml")
FILE_NAME = "taxonomy.toml"

Level = Literal["activities", "subactivities", "events"]
LEVELS: tuple[Level, ...] = ("activities", "subactivities", "events")

Labels = Annotated[
    tuple[str, ...], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)
]


def _with_field_names(table: dict[str, Any], kind: type[BaseModel]) -> dict[str, Any]:
    """Rename a table's keys to the fields of `kind`, whatever their case and spacing."""
    fields = {label_key(field): field for field in kind.model_fields} | {"steps": "subactivities"}
    return {fields.get(label_key(key), key): value for key, value in table.items()}


class Category(BaseModel, frozen=True, extra="forbid", str_strip_whitespace=True):
    """One label. Its id is its position in its level, counted from 0.

    inside: the labels of the level above that may hold it; empty means any.
    phrase: the words for an activity ("the cooking phase") or a sub-activity ("onions are chopped").
    sentence: a longer wording of a sub-activity, for captions.
    heard_as: the detector's labels for an event, or those that suffice to recognise a higher level.
    """

    name: str = Field(min_length=1)
    description: str = ""
    inside: Labels = ()
    phrase: str = ""
    sentence: str = ""
    heard_as: Labels = ()

    @property
    def marks(self) -> list[list[str]]:
        """`heard_as`, with each "water + dishes" split into the labels that must come together."""
        return [[label.strip() for label in mark.split("+")] for mark in self.heard_as]

    def may_stand_in(self, outer: str) -> bool:
        return not self.inside or label_key(outer) in map(label_key, self.inside)


class Taxonomy(BaseModel, frozen=True, extra="forbid"):
    """The labels of the three levels. With no `events`, any event label is allowed.

    heard_elsewhere: detector labels that are common in this place, but too common elsewhere to identify it.
    """

    format_version: int = FORMAT_VERSION
    name: str = ""
    description: str = ""
    heard_elsewhere: tuple[str, ...] = ()
    activities: tuple[Category, ...] = Field(min_length=1)
    subactivities: tuple[Category, ...] = Field(min_length=1)
    events: tuple[Category, ...] = ()

    @field_validator(*LEVELS, mode="before")
    @classmethod
    def _entries(cls, level: Any) -> Any:
        """A level is a table of `name = description` or `name = {...}`, or a list of names or tables."""
        if isinstance(level, dict):
            tables = (each if isinstance(each, dict) else {"description": each} for each in level.values())
            named = zip(level, tables, strict=True)
            return [_with_field_names(table, Category) | {"name": name} for name, table in named]
        if isinstance(level, list):
            return [{"name": entry} if isinstance(entry, str) else entry for entry in level]
        return level

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        above: set[str] = set()
        for level in LEVELS:
            names: set[str] = set()
            for category in self.level(level):
                if label_key(name := category.name) in names:
                    raise ValueError(f"{name!r} stands twice in {level}")
                names.add(label_key(name))
                if unknown := [outer for outer in category.inside if label_key(outer) not in above]:
                    raise ValueError(f"{name!r} is inside {unknown[0]!r}, which the level above lacks")
            above = names
        return self

    def level(self, level: Level) -> tuple[Category, ...]:
        return getattr(self, level)

    def names(self, level: Level) -> list[str]:
        return [category.name for category in self.level(level)]

    def id_of(self, level: Level, label: str) -> int | None:
        """The id of `label`, however it is cased or spaced; None if the level lacks it."""
        keys = [label_key(name) for name in self.names(level)]
        return keys.index(label_key(label)) if label_key(label) in keys else None

    def find(self, level: Level, label: str) -> Category | None:
        index = self.id_of(level, label)
        return None if index is None else self.level(level)[index]

    def events_for(self, label: str) -> list[str]:
        """The event of this name, or else those whose `heard_as` has the label, likeliest first."""
        if event := self.find("events", label):
            return [event.name]
        key, heard = label_key(label), {one.name: list(map(label_key, one.heard_as)) for one in self.events}
        return sorted((name for name in heard if key in heard[name]), key=lambda name: heard[name].index(key))


def read_taxonomy(path: Path | None = None) -> Taxonomy:
    """Read a taxonomy file, or the one in a data set's folder. With no path, MultiAct's."""
    path = path / FILE_NAME if path and path.is_dir() else path or BUILT_IN
    try:
        content = _with_field_names(tomllib.loads(read_text(path)), Taxonomy)
        check_version(path, content.get("format_version"), FORMAT_VERSION)
        return Taxonomy.model_validate(content)
    except tomllib.TOMLDecodeError as error:
        raise EarwitnessError(f"{path}: not TOML: {error} (text and names with spaces need quotes)") from None
    except ValidationError as error:
        # A misspelt key also shows as a missing one, and is the better clue.
        fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        place = [f"entry {part + 1}" if isinstance(part, int) else part for part in fault["loc"]]
        cause = "unknown key" if fault["type"] == "extra_forbidden" else fault["msg"]
        raise EarwitnessError(": ".join([str(path), *place, cause.removeprefix("Value error, ")])) from error
