from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from earwitness.captioning.passages import LONGEST_SECONDS, relate, replay
from earwitness.captioning.relations import kind_of
from earwitness.timeline import Span
from tests.captioning.scenes import events_of, scenes, stream, tell

BRIEF = ("dog", "cough", "door slam", "toilet flush")
STEPS = st.sampled_from([0.5, 2.0, 20.0])


@given(scenes(), STEPS, st.booleans())
def test_passages_are_in_order_and_bounded(events, step, live):
    found = list(relate(stream(events, step), live=live))
    assert found
    assert all(0 < passage.end - passage.start <= LONGEST_SECONDS + 1e-6 for passage in found)
    assert all(one.end <= other.start for one, other in pairwise(found))
    assert all(len(passage.outline.relations) <= 6 and passage.events for passage in found)


@given(scenes(), STEPS, st.booleans())
def test_relations_hold_of_the_final_events_though_told_while_open(events, step, live):
    for passage in list(relate(stream(events, step), live=live)):
        kinds = {kind for _, _, kind in passage.outline.relations}
        assert passage.tag == 2 * ("sequential" in kinds) + ("simultaneous" in kinds)
        for first, second, kind in passage.outline.relations:
            assert first.start <= second.start
            assert kind_of(first, second) == kind


@given(scenes(), STEPS, st.booleans())
def test_every_sound_that_a_passage_names_is_heard_in_its_stretch(events, step, live):
    for passage in list(relate(stream(events, step), live=live)):
        stretch = Span(start=passage.start, end=passage.end)
        assert all(max(map(stretch.overlap, sound.events)) > 0 for sound in passage.outline.mentions)


def test_the_stretch_takes_in_the_turns_that_the_sentence_has_no_room_for():
    turns = events_of(("dog", 0, 1), ("cat", 2, 3), ("cough", 4, 5), ("cat", 6, 7), ("dog", 8, 9))
    assert [(passage.start, passage.end) for passage in relate(replay(turns))] == [(0, 9)]


@given(scenes(longest_pause=20))
def test_a_ten_second_clip_is_one_sentence(events):
    clip = [event.model_copy(update={"end": min(event.end, 10)}) for event in events if event.start < 10]
    assert len(tell(clip)) == 1


@given(st.lists(st.tuples(st.floats(0, 80), st.sampled_from([0, 0.01, 3, 100])), min_size=1, max_size=12))
def test_a_table_may_hold_instants_and_overlaps_of_one_sound(spans):
    events = events_of(
        *((("dog", "cat")[at % 2], start, start + span) for at, (start, span) in enumerate(spans))
    )
    assert 1 <= len(tell(events)) <= len(events) + 1


@given(scenes())
def test_live_never_keeps_a_listener_waiting(events):
    """When a brief sound closes that no caption has told or spanned, a caption follows within two seconds."""
    now, told, told_until, spoke_at, due = 0.0, set(), 0.0, [], []

    def clock():
        nonlocal now
        for state in stream(events):
            now = state.now
            fresh = [event for event in state.closed if event.key not in told and event.end > told_until]
            due.extend(now for event in fresh if event.label in BRIEF)
            yield state

    for passage in relate(clock(), live=True):
        spoke_at.append(now)
        told.update(event.key for event in passage.events)
        told_until = passage.end
    assert all(any(closed <= at <= closed + 2 for at in spoke_at) for closed in due)


def test_live_tells_the_order_across_captions():
    events = events_of(("dog", 2, 6), ("man speaking", 9, 13), ("toilet flush", 15, 17))
    found = list(relate(stream(events), live=True))
    assert [([e.label for e in passage.events], passage.link.opening) for passage in found] == [
        (["dog"], ""),
        (["man speaking"], "next"),
        (["toilet flush"], "next"),
    ]


def test_ten_hours_of_rain_are_not_news():
    said = tell(events_of(("rain", 0, 36_000), ("dog", 5000, 5002)))
    assert said[0] == "Rain is falling."
    assert set(said[1:]) == {"Rain can still be heard.", "Later, a dog barks while rain is falling."}
    assert len(said) <= 125


def test_rain_that_the_detector_loses_now_and_then_is_not_news_either():
    assert len(tell(events_of(*(("rain", at, at + 11) for at in range(0, 3600, 15))))) <= 14


def test_a_sound_that_another_speaks_for_is_never_news():
    assert len(tell(events_of(("truck", 0, 3000), ("engine", 0, 3000)))) == 10


def test_a_steady_sound_that_comes_back_is_news():
    assert tell(events_of(("music", 0, 3), ("music", 18, 21))) == ["Music is playing.", "Music plays again."]


def test_a_passage_breaks_where_the_sound_changes():
    found = list(relate(replay(events_of(("rain", 3, 21.5), ("traffic", 21.5, 45), ("dog", 200, 201)))))
    assert [(passage.start, passage.end) for passage in found] == [(3, 21.5), (21.5, 45), (200, 201)]


def test_passages_come_before_the_stream_ends():
    endless = (
        state for start in range(0, 10**9, 20) for state in replay(events_of(("dog", start, start + 1)))
    )
    assert next(relate(endless)).start == 0


def test_silence_has_no_passage():
    assert not list(relate(replay([], 60)))
