"""A language model drafts the levels above the events, for one piece of the recording at a time.

Its replies are repaired before anything is kept.
"""

import base64
import math
import os
import re
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from pydantic import AnyHttpUrl, BaseModel, ValidationError

from earwitness.annotation.rules import NOUNS, nearest_name
from earwitness.annotation.sheet import UNLABELLED, Sheet
from earwitness.audio.decode import load
from earwitness.audio.wav import mono_wav
from earwitness.errors import EarwitnessError, UsageError, needs_extra
from earwitness.io.tables import tidy
from earwitness.io.text import clock
from earwitness.ontology.taxonomy import Category, Level, Taxonomy
from earwitness.timeline import Event, Timeline

INSTRUCTIONS = """\
You annotate sound recordings. You get the timed events that a sound detector heard in one stretch of a \
recording; it misses some sounds and mistakes others. Divide the stretch into activities, and each activity \
into steps. Use only the labels listed below. Times are seconds from the start of the stretch. Activities do \
not overlap, nor do steps, and each step lies within its activity. Leave out time in which nothing listed \
happens. For each activity write a caption that tells its steps in order, and a summary of one sentence, in \
English, from the evidence alone. Reply with JSON only:
{"activities": [{"label", "start", "end", "steps": [{"label", "start", "end"}], "caption", "summary"}]}"""
MOST_ACTIVITIES, MOST_SUBACTIVITIES = 10, 40

KEY_VARIABLE = "OPENAI_API_KEY"
SAMPLE_RATE = 16_000
RETRIES = 3
PIECE_SECONDS, AUDIO_PIECE_SECONDS, SHORTEST_PIECE_SECONDS = 600.0, 120.0, 20.0
MOST_EVENTS_PER_PIECE = 120
JOIN_SECONDS = 5.0
# Stop after this many failures with no success, so that a useless model costs little.
MOST_FIRST_FAILURES = 3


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


def _instructions(taxonomy: Taxonomy) -> str:
    parts = [INSTRUCTIONS, taxonomy.description, "Activities:", *map(_entry, taxonomy.activities)]
    return "\n".join(filter(None, [*parts, "Steps:", *map(_entry, taxonomy.subactivities)]))


def _entry(category: Category) -> str:
    inside = f" Only inside {', '.join(category.inside)}." if category.inside else ""
    return f"- {category.name}: {category.description}{inside}"


def _question(events: Sequence[Event], start: float, end: float, before: ReplyActivity | None) -> str:
    rows = [f"{max(e.start, start) - start:.1f} {min(e.end, end) - start:.1f} {e.label}" for e in events]
    context = f" The last activity before it was {before.label}." if before else ""
    opening = f"The stretch lasts {end - start:.1f} seconds.{context} Events (start, end, sound):"
    return "\n".join([opening, *rows])


def _schema(taxonomy: Taxonomy) -> dict[str, Any]:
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


class TooLong(UnusableReply):
    """The question or its answer did not fit the model."""


class Server:
    """One model on an OpenAI-compatible server. The only code in earwitness that sends data anywhere."""

    def __init__(self, url: str, model: str, timeout_seconds: float, gets_audio: bool) -> None:
        if not 0 < timeout_seconds < math.inf:
            raise UsageError(f"--timeout is more than 0 seconds, not {timeout_seconds}")
        try:
            address = AnyHttpUrl(url)
        except ValueError:
            raise UsageError("--llm takes an address such as http://localhost:8080/v1") from None
        with needs_extra("llm", "drafting with a language model"):
            import openai
        self.model, self.gets_audio, self._timeout_seconds = model, gets_audio, timeout_seconds
        self._name = f"{address.scheme}://{address.host}:{address.port}{address.path}"  # without a password
        self._takes_schema = True
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        # Local servers need no key, but the client insists on one.
        key = self._key or "none"
        self._client = openai.OpenAI(base_url=url, api_key=key, timeout=timeout_seconds, max_retries=RETRIES)

    def ask(self, messages: list[Any], schema: dict[str, Any]) -> str:
        """No limit is set on the reply's length, because a model's reasoning would count against it."""
        import openai

        wanted = {"type": "json_schema", "json_schema": {"name": "draft", "strict": True, "schema": schema}}
        options: dict[str, Any] = {"response_format": wanted} if self._takes_schema else {}
        try:
            reply = self._client.chat.completions.create(model=self.model, messages=messages, **options)
            text, is_cut_off = reply.choices[0].message.content, reply.choices[0].finish_reason == "length"
        except openai.APIStatusError as error:
            if error.status_code in (400, 413) and "context" in error.message.lower():
                raise TooLong("the question does not fit the model's context") from error
            # OpenAI's audio models and some servers refuse a schema. The instructions give the format too.
            if self._takes_schema and (error.status_code in (400, 422) or "response_format" in error.message):
                self._takes_schema = False
                return self.ask(messages, schema)
            raise self._refusal(error) from error
        except openai.APITimeoutError as error:
            raise self._failure(f"no reply within {self._timeout_seconds:g} s: raise --timeout") from error
        except openai.APIConnectionError as error:
            raise self._failure(f"cannot connect: {error.__cause__ or error}") from error
        except (openai.OpenAIError, ValueError, AttributeError, TypeError, IndexError) as error:
            raise self._failure("its answer is not a chat completion: does the URL end in /v1?") from error
        if is_cut_off:
            raise TooLong("the reply was cut off")
        return text or ""

    def _refusal(self, error: Any) -> EarwitnessError:
        said = str(error.body.get("message", error.body) if isinstance(error.body, dict) else error.message)
        hints = {
            401: f"set {KEY_VARIABLE} to a valid key",
            404: "check --model, and that the address ends in /v1",
            429: f"still limited after {RETRIES} retries",
        }
        hint = hints.get(error.status_code, "the model may not take audio" if self.gets_audio else "")
        said = said.replace(self._key, "[key]") if self._key else said
        return self._failure(f"status {error.status_code}: {said[:200]}" + (f" ({hint})" if hint else ""))

    def _failure(self, cause: str) -> EarwitnessError:
        cause = cause.replace(self._key, "[key]") if len(self._key) > 8 else cause
        return EarwitnessError(f"{self._name}: {' '.join(cause.split())}")


def pieces(events: Sequence[Event], duration: float, longest_seconds: float) -> Iterator[tuple[float, float]]:
    """Stretches that cover the recording, each cut at the longest gap between onsets in its last third."""
    onsets = sorted({event.start for event in events})
    start = 0.0
    while start < duration:
        first = bisect_left(onsets, start)
        end = min(start + longest_seconds, duration, *onsets[first + MOST_EVENTS_PER_PIECE :][:1])
        late = range(max(1, bisect_left(onsets, start + (end - start) * 2 / 3)), bisect_left(onsets, end))
        if late and end < duration:
            end = onsets[max(late, key=lambda index: onsets[index] - onsets[index - 1])]
        yield start, end
        start = end


@dataclass
class Drafter:
    """`audio` is sent if the server gets audio. `note` gets a line for each repair and each failed piece."""

    server: Server
    taxonomy: Taxonomy
    audio: Path | None
    note: Callable[[str], object]
    _activities: list[ReplyActivity] = field(default_factory=list)
    _failures: list[str] = field(default_factory=list)
    _answered: bool = False

    def redraft(self, sheet: Sheet, timeline: Timeline, on_progress: Callable[..., object]) -> None:
        """Replace all but the events of `sheet`."""
        longest_seconds = AUDIO_PIECE_SECONDS if self.server.gets_audio else PIECE_SECONDS
        for start, end in pieces(timeline.events, timeline.duration, longest_seconds):
            self._draft_piece(timeline.events, start, end)
            on_progress(end, timeline.duration)
        self._give_up_after(1)
        sheet.set_levels(self._activities, [step for each in self._activities for step in each.steps])
        sheet.provenance += f" and the language model {self.server.model}"

    def _draft_piece(self, events: Sequence[Event], start: float, end: float) -> None:
        events = [event for event in events if event.start < end and event.end > start]
        if not events and not self.server.gets_audio:
            return
        try:
            self._join(self._ask(events, start, end), start)
            self._answered = True
        except UnusableReply as error:
            if isinstance(error, TooLong) and end - start >= 2 * SHORTEST_PIECE_SECONDS:
                middle = round((start + end) / 2, 3)
                self._draft_piece(events, start, middle)
                self._draft_piece(events, middle, end)
                return
            self._failures.append(str(error))
            self._give_up_after(MOST_FIRST_FAILURES)
            self.note(f"{clock(start)} to {clock(end)} is marked {UNLABELLED!r}: {error}")
            self._activities.append(ReplyActivity(label=UNLABELLED, start=start, end=end))

    def _give_up_after(self, failures: int) -> None:
        if not self._answered and len(self._failures) >= failures:
            raise EarwitnessError(f"{self.server.model} gave no usable draft: {self._failures[-1]}")

    def _ask(self, events: Sequence[Event], start: float, end: float) -> list[ReplyActivity]:
        """An unusable reply goes back to the model once, with what is wrong with it."""
        before = next((one for one in reversed(self._activities) if one.label != UNLABELLED), None)
        content: Any = _question(events, start, end, before)
        if self.audio and self.server.gets_audio:
            samples = load(self.audio, SAMPLE_RATE, start=start, end=end)
            sound = {"data": base64.b64encode(mono_wav(samples, SAMPLE_RATE)).decode(), "format": "wav"}
            content = [{"type": "text", "text": content}, {"type": "input_audio", "input_audio": sound}]
        instructions = _instructions(self.taxonomy)
        messages = [{"role": "system", "content": instructions}, {"role": "user", "content": content}]
        reply = self.server.ask(messages, schema := _schema(self.taxonomy))
        try:
            activities, repairs = read_reply(reply, self.taxonomy, start, end)
        except UnusableReply as error:
            advice = f"That will not do: {error}. Use the listed labels, and times of 0 to {end - start:.1f}."
            messages += [{"role": "assistant", "content": reply}, {"role": "user", "content": advice}]
            activities, repairs = read_reply(self.server.ask(messages, schema), self.taxonomy, start, end)
        for repair in repairs:
            self.note(repair)
        return activities

    def _join(self, activities: list[ReplyActivity], cut: float) -> None:
        """Append a piece's activities, and rejoin what the cut between the pieces divided."""
        if self._activities and activities and _continues(self._activities[-1], activities[0], cut):
            before, after = self._activities[-1], activities.pop(0)
            if before.steps and after.steps and _continues(before.steps[-1], after.steps[0], cut):
                before.steps[-1].end = after.steps.pop(0).end
            if after.end - after.start > before.end - before.start:
                before.summary = after.summary
            before.end, before.steps = after.end, before.steps + after.steps
            before.caption = f"{before.caption} {after.caption}".strip()
        self._activities += activities


def _continues(before: ReplySpan, after: ReplySpan, cut: float) -> bool:
    return before.label == after.label and max(cut - before.end, after.start - cut) <= JOIN_SECONDS
