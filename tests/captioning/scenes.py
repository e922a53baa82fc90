"""Scenes of events for the tests, and a stream that reveals them as a live detector would."""

from hypothesis import strategies as st

from earwitness.captioning.passages import relate, replay
from earwitness.captioning.rules import Evidence
from earwitness.detection.frames import Detections
from earwitness.loading import load_captioner
from earwitness.timeline import Event

# Each label with a word that every wording of it has, and no other's does.
TELLTALES = {
    "dog": "bark",
    "rain": "rain",
    "wind": "wind",
    "toilet flush": "toilet",
    "music": "music",
    "cough": "cough",
    "door slam": "door",
}


def events_of(*spans):
    return [Event(label=label, start=start, end=end) for label, start, end in spans]


@st.composite
def scenes(draw, labels=tuple(TELLTALES), longest_pause=150):
    """As from a detector: events of one sound never overlap. Times are in tenths of a second."""
    events = []
    lengths = st.one_of(st.integers(1, 40), st.integers(1, 900))
    for label in draw(st.lists(st.sampled_from(labels), min_size=1, unique=True)):
        end = 0
        for pause, length in draw(
            st.lists(st.tuples(st.integers(0, longest_pause), lengths), min_size=1, max_size=5)
        ):
            start = end + pause
            end = start + length
            confidence = draw(st.sampled_from([1.0, 0.8, 0.5]))
            events.append(Event(label=label, start=start / 10, end=end / 10, confidence=confidence))
    return sorted(events, key=lambda event: event.start)


def stream(events, step=0.5, gap=0.5):
    """An event stays open, cut off at the present, until `gap` seconds after its end."""
    waiting, now = list(events), 0.0
    while waiting:
        now += step
        closed = [event for event in waiting if event.end + gap <= now]
        waiting = [event for event in waiting if event.end + gap > now]
        yield Detections(now, closed, [event.cut_to(0, now) for event in waiting if event.start < now])


def tell(events, captioner="rules", tag=None):
    narrator = load_captioner(captioner)
    return [narrator.caption(passage, Evidence(), tag) for passage in relate(replay(events), tag=tag)]
