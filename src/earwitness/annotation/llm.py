"""A language model drafts the levels above the events, for one piece of the recording at a time."""

import base64
import math
import os
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import AnyHttpUrl

from earwitness.annotation import replies
from earwitness.annotation.replies import ReplyActivity, UnusableReply, read_reply
from earwitness.annotation.sheet import UNLABELLED, Sheet
from earwitness.audio.decode import load
from earwitness.audio.wav import mono_wav
from earwitness.errors import EarwitnessError, UsageError, needs_extra
from earwitness.io.text import clock
from earwitness.ontology.taxonomy import Taxonomy
from earwitness.timeline import Event, Timeline

KEY_VARIABLE = "OPENAI_API_KEY"
SAMPLE_RATE = 16_000
RETRIES = 3
PIECE_SECONDS, AUDIO_PIECE_SECONDS, SHORTEST_PIECE_SECONDS = 600.0, 120.0, 20.0
MOST_EVENTS_PER_PIECE = 120
JOIN_SECONDS = 5.0
# Stop after this many failures with no success, so that a useless model costs little.
MOST_FIRST_FAILURES = 3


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
        self._client = openai.OpenAI(
            base_url=url, api_key=self._key or "none", timeout=timeout_seconds, max_retries=RETRIES
        )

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
    """`audio` is sent to the server if given. `note` gets a line for each repair and each failed piece."""

    server: Server
    taxonomy: Taxonomy
    audio: Path | None
    note: Callable[[str], object]
    _activities: list[ReplyActivity] = field(default_factory=list)
    _failures: list[str] = field(default_factory=list)
    _answered: bool = False

    def redraft(self, sheet: Sheet, timeline: Timeline, on_progress: Callable[..., object]) -> None:
        """Replace all but the events of `sheet`."""
        longest_seconds = AUDIO_PIECE_SECONDS if self.audio else PIECE_SECONDS
        for start, end in pieces(timeline.events, timeline.duration, longest_seconds):
            self._draft_piece(timeline.events, start, end)
            on_progress(end, timeline.duration)
        self._give_up_after(1)
        sheet.set_levels(self._activities, [step for each in self._activities for step in each.steps])
        sheet.provenance += f" and the language model {self.server.model}"

    def _draft_piece(self, events: Sequence[Event], start: float, end: float) -> None:
        events = [event for event in events if event.start < end and event.end > start]
        if not events and not self.audio:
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
        content: Any = replies.question(events, start, end, before)
        if self.audio:
            samples = load(self.audio, SAMPLE_RATE, start=start, end=end)
            sound = {"data": base64.b64encode(mono_wav(samples, SAMPLE_RATE)).decode(), "format": "wav"}
            content = [{"type": "text", "text": content}, {"type": "input_audio", "input_audio": sound}]
        instructions = replies.instructions(self.taxonomy)
        messages = [{"role": "system", "content": instructions}, {"role": "user", "content": content}]
        reply = self.server.ask(messages, schema := replies.schema(self.taxonomy))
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


def _continues(before: replies.ReplySpan, after: replies.ReplySpan, cut: float) -> bool:
    return before.label == after.label and max(cut - before.end, after.start - cut) <= JOIN_SECONDS
