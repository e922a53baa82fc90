"""What a language model is asked for, and how its reply is repaired before anything is kept."""

import math
import re
from collections.abc import Sequence
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from earwitness.annotation.rules import NOUNS, nearest_name
from earwitness.io.tables import tidy
from earwitness.ontology.taxonomy import Category, Level, Taxonomy
from earwitness.timeline import Event

INSTRUCTIONS = """\
You annotate sound recordings. You get the timed events that a sound detector heard in one stretch of a \
recording; it misses some sounds and mistakes others. Divide the stretch into activities, and each activity \
into steps. Use only the labels listed below. Times are seconds from the start of the stretch. Activities do \
not overlap, nor do steps, and each step lies within its activity. Leave out time in which nothing listed \
happens. For each activity write a caption that tells its steps in order, and a summary of one sentence, in \
English, from the evidence alone. Reply with JSON only:
{"activities": [{"label", "start", "end", "steps": [{"label", "start", "end"}], "caption", "summary"}]}"""
MOST_ACTIVITIES, MOST_SUBACTIVITIES = 10, 40


class ReplySpan(BaseModel):
    label: str
    start: float
    end: float


class ReplyActivity(ReplySpan):
    steps: list[ReplySpan] = []
    caption: str = ""
    summary: str = ""


class _Reply(BaseModel):
    activities: list[ReplyActivity]


class UnusableReply(Exception):
    pass


def instructions(taxonomy: Taxonomy) -> str:
    parts = [INSTRUCTIONS, taxonomy.description, "Activities:", *map(_entry, taxonomy.activities)]
    return "\n".join(filter(None, [*parts, "Steps:", *map(_entry, taxonomy.subactivities)]))


def _entry(category: Category) -> str:
    inside = f" Only inside {', '.join(category.inside)}." if category.inside else ""
    return f"- {category.name}: {category.description}{inside}"


def question(events: Sequence[Event], start: float, end: float, before: ReplyActivity | None) -> str:
    rows = [f"{max(e.start, start) - start:.1f} {min(e.end, end) - start:.1f} {e.label}" for e in events]
    context = f" The last activity before it was {before.label}." if before else ""
    opening = f"The stretch lasts {end - start:.1f} seconds.{context} Events (start, end, sound):"
    return "\n".join([opening, *rows])


def schema(taxonomy: Taxonomy) -> dict[str, Any]:
    """The JSON schema of a reply, in the strict form that OpenAI's structured outputs require."""

    def record(**fields: Any) -> dict[str, Any]:
        return {"type": "object", "properties": fields, "required": [*fields], "additionalProperties": False}

    def spans(level: Level, most: int, **more: Any) -> dict[str, Any]:
        label, seconds = {"type": "string", "enum": taxonomy.names(level)}, {"type": "number"}
        item = record(label=label, start=seconds, end=seconds, **more)
        return {"type": "array", "maxItems": most, "items": item}

    text, steps = {"type": "string"}, spans("subactivities", MOST_SUBACTIVITIES)
    return record(activities=spans("activities", MOST_ACTIVITIES, steps=steps, caption=text, summary=text))


S = TypeVar("S", bound=ReplySpan)


def read_reply(
    reply: str, taxonomy: Taxonomy, start: float, end: float
) -> tuple[list[ReplyActivity], list[str]]:
    """The activities from `start` to `end` in the recording's time, and a line for each repair to them."""
    repairs: list[str] = []

    def repaired(spans: Sequence[S], level: Level, low: float, high: float, inside: str = "") -> list[S]:
        kept: list[S] = []
        for span in sorted(spans, key=lambda span: span.start if math.isfinite(span.start) else 0):
            begins, ends = round(span.start + start, 3), round(span.end + start, 3)
            name = f"{NOUNS[level]} {span.label[:40]!r} from {begins} to {ends} s"
            label = nearest_name(span.label, taxonomy.names(level), 0.85) or ""
            first, last = max(begins, kept[-1].end if kept else low), min(ends, high)
            if (category := taxonomy.find(level, label)) is None:
                repairs.append(f"dropped {name}: not in the taxonomy")
            elif inside and not category.may_stand_in(inside):
                repairs.append(f"dropped {name}: may not stand inside {inside}")
            elif not math.isfinite(begins + ends) or last - first < 0.01:
                repairs.append(f"dropped {name}: impossible times")
            else:
                if label != span.label or max(first - begins, ends - last) > 0.05:
                    repairs.append(f"made {name} into {label!r} from {first:.1f} to {last:.1f} s")
                kept.append(span.model_copy(update={"label": label, "start": first, "end": last}))
        return kept

    try:
        # With no schema, reasoning, a sentence or a code fence may surround the object.
        given = _Reply.model_validate_json(re.sub(r"^[^{]*|[^}]*$", "", reply.rpartition("</think>")[2]))
    except ValidationError as error:
        cause = "is not JSON" if "json_invalid" in str(error) else "lacks the fields asked for"
        raise UnusableReply(f"the reply {cause}") from error
    for one in (activities := repaired(given.activities, "activities", start, end)):
        one.steps = repaired(one.steps, "subactivities", one.start, one.end, inside=one.label)
        one.caption, one.summary = tidy(one.caption), tidy(one.summary)
    if given.activities and not activities:
        raise UnusableReply(f"no activity in the reply is usable: {repairs[-1]}")
    return activities, repairs
