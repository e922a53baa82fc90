"""Steps, activities and their texts by a language model, a piece of the recording at a time."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from earwitness.activities.taxonomy import Taxonomy
from earwitness.annotation import replies
from earwitness.annotation.replies import Activity, Mender, UnusableReply
from earwitness.annotation.server import SAMPLE_RATE, Server, TooLong, audio_part
from earwitness.annotation.sheet import CAPTIONS, SUMMARIES, UNLABELLED, Sheet, Span
from earwitness.audio.decode import load
from earwitness.errors import EarwitnessError
from earwitness.figures import clock
from earwitness.timeline import Event, Timeline

PIECE_SECONDS, AUDIO_PIECE_SECONDS, SHORTEST_PIECE_SECONDS = 600.0, 120.0, 20.0
MOST_EVENTS_A_PIECE = 120
JOIN_SECONDS = 5.0
# A model that fails this often before its first success is not worth paying for the rest.
MOST_FIRST_FAILURES = 3


def pieces(events: Sequence[Event], duration: float, longest_seconds: float) -> Iterator[tuple[float, float]]:
    """Stretches that cover the recording, cut at the longest wait for a new sound in their last third."""
    onsets = sorted({event.start for event in events})
    start = 0.0
    while start < duration:
        first = bisect_left(onsets, start)
        end = min(start + longest_seconds, duration, *onsets[first + MOST_EVENTS_A_PIECE :][:1])
        late = range(max(1, bisect_left(onsets, start + (end - start) * 2 / 3)), bisect_left(onsets, end))
        if late and end < duration:
            end = onsets[max(late, key=lambda index: onsets[index] - onsets[index - 1])]
        yield start, end
        start = end


class Drafter:
    """`audio` is sent to the server if given. `note` hears of each repair, and each piece given up."""

    def __init__(
        self, server: Server, taxonomy: Taxonomy, audio: Path | None, note: Callable[[str], object]
    ) -> None:
        self._server, self._taxonomy, self._audio, self._note = server, taxonomy, audio, note
        self._activities: list[Activity] = []
        self._failures: list[str] = []
        self._answered = False

    def redraft(
        self, sheet: Sheet, timeline: Timeline, on_progress: Callable[[float, float], object]
    ) -> None:
        """Replace all but the events of `sheet`."""
        longest_seconds = AUDIO_PIECE_SECONDS if self._audio else PIECE_SECONDS
        for start, end in pieces(timeline.events, timeline.duration, longest_seconds):
            self._draft_piece(timeline.events, start, end)
            on_progress(end, timeline.duration)
        self._give_up_after(1)
        steps = [step for activity in self._activities for step in activity.steps]
        sheet.tiers["subactivities"] = [
            Span(start=step.start, end=step.end, label=step.label) for step in steps
        ]
        for tier, name in (("activities", "label"), (CAPTIONS, "caption"), (SUMMARIES, "summary")):
            texts = [(one, getattr(one, name)) for one in self._activities]
            sheet.tiers[tier] = [
                Span(start=one.start, end=one.end, label=text) for one, text in texts if text
            ]
        sheet.provenance += f" and the language model {self._server.model}"

    def _draft_piece(self, events: Sequence[Event], start: float, end: float) -> None:
        events = [event for event in events if event.start < end and event.end > start]
        if not events and not self._audio:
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
            self._note(f"{clock(start)} to {clock(end)} is marked {UNLABELLED!r}: {error}")
            self._activities.append(Activity(label=UNLABELLED, start=start, end=end))

    def _give_up_after(self, failures: int) -> None:
        if not self._answered and len(self._failures) >= failures:
            raise EarwitnessError(f"{self._server.model} gave no usable draft: {self._failures[-1]}")

    def _ask(self, events: Sequence[Event], start: float, end: float) -> list[Activity]:
        """An unusable reply goes back to the model once, with what is wrong with it."""
        before = next((one for one in reversed(self._activities) if one.label != UNLABELLED), None)
        content: Any = replies.question(events, start, end, before)
        if self._audio:
            content = [
                {"type": "text", "text": content},
                audio_part(load(self._audio, SAMPLE_RATE, start=start, end=end)),
            ]
        messages = [
            {"role": "system", "content": replies.instructions(self._taxonomy)},
            {"role": "user", "content": content},
        ]
        reply = self._server.ask(messages, schema := replies.schema(self._taxonomy))
        try:
            return self._read(reply, start, end)
        except UnusableReply as error:
            advice = (
                f"That will not do: {error}. Use the listed labels, and times from 0 to {end - start:.1f}."
            )
            messages += [{"role": "assistant", "content": reply}, {"role": "user", "content": advice}]
            return self._read(self._server.ask(messages, schema), start, end)

    def _read(self, reply: str, start: float, end: float) -> list[Activity]:
        mender = Mender(self._taxonomy)
        activities = mender.read(reply, start, end)
        for repair in mender.repairs:
            self._note(repair)
        return activities

    def _join(self, activities: list[Activity], cut: float) -> None:
        """An activity or step that the cut between two pieces divided is one again."""
        if self._activities and activities and _continues(self._activities[-1], activities[0], cut):
            before, after = self._activities[-1], activities.pop(0)
            if before.steps and after.steps and _continues(before.steps[-1], after.steps[0], cut):
                before.steps[-1].end = after.steps.pop(0).end
            if after.end - after.start > before.end - before.start:
                before.summary = after.summary
            before.end, before.steps = after.end, before.steps + after.steps
            before.caption = f"{before.caption} {after.caption}".strip()
        self._activities += activities


def _continues(before: replies.Step, after: replies.Step, cut: float) -> bool:
    return before.label == after.label and max(cut - before.end, after.start - cut) <= JOIN_SECONDS
