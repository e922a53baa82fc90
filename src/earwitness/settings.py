"""Everything that a user can set about one analysis, declared once for the command line and for Python."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal, Self

from earwitness.errors import UsageError, checked
from earwitness.io.clocks import iso, parse_frame_rate, parse_recorded_at, parse_timezone
from earwitness.io.reading import known_encoding

LATEST_START_SECONDS = 10**9

ChannelChoice = tuple[int, ...] | Literal["each", "mix"] | None
Stage = Literal["text", "clock", "excerpt", "detect", "filter", "caption", "hierarchy", "transcribe"]


def channels(choice: object) -> ChannelChoice:
    """What `--channel` takes: 2, "1,3", [1, 3], "each" or "mix"."""
    if choice is None:
        return None
    listed = choice if isinstance(choice, Iterable) and not isinstance(choice, str) else [choice]
    words = ",".join(map(str, listed)).lower().replace(",", " ").split()
    if words in (["each"], ["mix"]):
        return "each" if words == ["each"] else "mix"
    if not words or not all(word.removeprefix("-").isdecimal() and len(word) < 9 for word in words):
        raise UsageError(f"channel is a number, several such as 1,3, each or mix, not {choice!r}")
    numbers = tuple(sorted(set(map(int, words))))
    if numbers[0] < 1:
        raise UsageError(f"channels are counted from 1, so there is no channel {numbers[0]}")
    return numbers


def seconds(time: float | str | timedelta) -> float:
    """A time in a recording: a number of seconds, a clock reading such as "1:02:03", or a timedelta."""
    try:
        text = str(time.total_seconds() if isinstance(time, timedelta) else time)
        parts = [float(part) for part in text.split(":")]
    except ValueError:
        parts = []
    if not 1 <= len(parts) <= 3 or not all(part >= 0 for part in parts):
        raise UsageError(f"{time!r} is not a time: give seconds, or minutes and seconds as 1:30")
    return sum(part * 60**place for place, part in enumerate(reversed(parts)))


def comma_separated(given: object, name: str = "") -> tuple[str, ...]:
    """Names given in one string with commas between, or in a list of such strings."""
    texts = checked(list[str], [given] if isinstance(given, str) else () if given is None else given, name)
    return tuple(dict.fromkeys(filter(None, (part.strip() for text in texts for part in text.split(",")))))


def path_text(path: Any) -> Any:
    """A path as a string. Anything else is returned as it is, to be checked later."""
    text = os.fsdecode(path) if isinstance(path, os.PathLike) else path
    if isinstance(text, str) and "\0" in text:
        raise UsageError(f"{text!r}: a path cannot hold a null character")
    return text


def _frame_rate(rate: str | float) -> str:
    parse_frame_rate(rate)
    return str(rate)


def _language(code: object) -> str:
    return re.split("[-_]", str(code).strip().lower())[0]


def _option(
    stage: Stage, metavar: str, help: str, parse: Any = None, default: Any = None, shown: str = ""
) -> Any:
    """One setting, which is both a flag and a keyword.

    `stage` is the stage of the pipeline that reads it. `parse` turns what a user gave into its value.
    `shown` is how the help describes the default.
    """
    described = {"stage": stage, "metavar": metavar, "help": help, "parse": parse, "shown": shown}
    return field(default=default, metadata=described)


def _switch(stage: Stage, help: str) -> Any:
    return _option(stage, "", help, default=False)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The analysis flags of `earwitness describe`, under the same names. docs/describe.md explains each."""

    channel: ChannelChoice = _option(
        "detect",
        "C",
        "N or N,M, counted from 1. `each` analyses every channel by itself, and `mix` their average.",
        channels,
        shown="each for a polyphonic take, else mix",
    )
    start: float = _option("excerpt", "TIME", "Begin here: seconds, or 1:02:03.", seconds, 0.0)
    end: float | None = _option("excerpt", "TIME", "Stop here.", seconds, shown="the end")
    recorded_at: str | None = _option(
        "clock",
        "TIME",
        "When the recording began, as 2026-06-01T23:59:00, or `now` for live input.",
        lambda time: iso(parse_recorded_at(time)),
        shown="what the file says",
    )
    timezone: str | None = _option(
        "clock",
        "ZONE",
        "An IANA name such as Europe/Berlin, for clocks that give no zone and for showing times.",
        parse_timezone,
        shown="each recorder's own",
    )
    frame_rate: str | float | None = _option(
        "clock", "R", "Of the timecode, where the file gives none: 25, 23.976, 29.97df.", _frame_rate
    )
    encoding: str | None = _option(
        "text", "NAME", "Of --events or --subtitles: utf-8, cp1250, gbk.", known_encoding, shown="detected"
    )
    only: tuple[str, ...] = _option("filter", "LABEL,...", "Report only these sounds.", None, (), "all")
    ignore: tuple[str, ...] = _option("filter", "LABEL,...", "Leave out these sounds.", default=())
    sensitivity: float = _option(
        "detect", "S", "From 0 to 1. Higher finds more sounds, and more false ones.", default=0.5
    )
    candidates: bool = _switch("detect", "Show the best guesses where nothing passed the threshold.")
    sounds: Path | None = _option("detect", "MODEL", "Also listen for sounds made with `teach`.", path_text)
    detector: str = _option("detect", "NAME", "built-in, ced, a folder, or a hub id.", default="built-in")
    captioner: str | None = _option(
        "caption", "NAME", "rules, neural, temporal, a folder, or a hub id.", shown="rules"
    )
    tag: int | None = _option(
        "caption", "N", "Steer captions: 0 no order, 1 overlaps, 2 sequence, 3 both.", shown="from the events"
    )
    hierarchy: str = _option(
        "hierarchy", "NAME", "What finds activities: built-in, none, or a folder.", default="built-in"
    )
    transcribe: bool = _switch("transcribe", "Also write down what is said. Needs the speech extra.")
    speech_model: str = _option(
        "transcribe",
        "NAME",
        "Whisper's size (tiny, base, small, medium, large-v3), a hub id, or a folder.",
        default="small",
    )
    language: str | None = _option(
        "transcribe", "CODE", "Of the speech, such as en or de.", _language, shown="detected"
    )

    def __post_init__(self) -> None:
        if not self.transcribe and (others := self.changed("transcribe")):
            raise UsageError(f"--{next(iter(others)).replace('_', '-')} goes with --transcribe")
        if not 0 <= self.sensitivity <= 1:
            raise UsageError(f"sensitivity is from 0 to 1, not {self.sensitivity}")
        if self.tag not in (None, 0, 1, 2, 3):
            raise UsageError(f"tag is 0, 1, 2 or 3, not {self.tag}")
        object.__setattr__(self, "channel", channels(self.channel))
        if not 0 <= self.start < LATEST_START_SECONDS:
            raise UsageError(f"start is from 0 to {LATEST_START_SECONDS} seconds, not {self.start}")
        if self.end is not None and not self.end > self.start:
            raise UsageError(f"end ({self.end}) must come after start ({self.start})")

    @classmethod
    def parse(cls, **options: Any) -> Self:
        """From what a user typed after the flags, or passed as keywords."""
        known, values = {option.name: option for option in fields(cls)}, {}
        for name, value in options.items():
            if name not in known:
                raise UsageError(f"no keyword named {name!r}: choose from {', '.join(known)}")
            parse = known[name].metadata["parse"]
            if known[name].default == ():
                values[name] = comma_separated(value, name)
            elif not parse:
                values[name] = path_text(value)
            elif value is not None:
                values[name] = parse(value)
        return checked(cls, values)

    def changed(self, *stages: Stage) -> dict[str, Any]:
        """The settings that differ from their defaults: of these stages, or of all."""
        chosen = (option for option in fields(self) if not stages or option.metadata["stage"] in stages)
        return {each.name: value for each in chosen if (value := getattr(self, each.name)) != each.default}

    @property
    def channel_numbers(self) -> tuple[int, ...]:
        """The channels that were asked for by number."""
        return self.channel if isinstance(self.channel, tuple) else ()
