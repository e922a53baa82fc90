"""Words a recording's episodes, and its summary: two or three sentences, for ten minutes or ten hours."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import groupby

from earwitness.captioning.episodes import Draft, as_one, find_episodes, heard_seconds
from earwitness.captioning.mentions import Mention, by_sound, certainty
from earwitness.captioning.outline import Planner
from earwitness.captioning.passages import Passage
from earwitness.captioning.rules import in_words, joined
from earwitness.io.clocks import clock_at
from earwitness.io.text import clock, counted
from earwitness.ontology.phrases import DOUBTFUL, Phrase, listed, phrase, sentence
from earwitness.timeline import Episode, Event, Timeline

SHORTEST_SECONDS = 60.0  # a shorter recording has no episodes, as its captions say it all
NOTABLE = 0.15  # the importance from which an episode is worth a line
_MOST_HEADLINES = 3
_MOST_IN_ORDER, _MOST_OTHERS = 5, 3
_MOST_ACTIVITIES = 4
_MOST_QUOTED_WORDS = 8
_NUMBERS = ("three", "four", "five", "six", "seven", "eight", "nine")
_TIMES = {1: "once", 2: "twice"} | {count: f"{name} times" for count, name in enumerate(_NUMBERS, 3)}
_ACTIVITY_WORDS = {"Prep": "preparing food", "Cook": "cooking", "Cleanup": "cleaning up"}


def with_story(timeline: Timeline, is_silent: bool = True) -> Timeline:
    """`timeline` with the episodes and the summary of its events, its transcript and its clock."""
    events, episodes = timeline.events, []
    if not events:
        unnamed = "" if is_silent else " that could be named, though the recording is not silent"
        summary = f"Nothing was heard{unnamed}."
    elif timeline.analysed_seconds < SHORTEST_SECONDS:
        summary = " ".join(map(sentence, _incident(as_one(events).sounds)))
    else:
        drafts = find_episodes(events, timeline.analysed_seconds)
        places = {id(event): place for place, event in enumerate(events)}
        episodes = [_episode(draft, timeline, places) for draft in drafts]
        summary = _summary(drafts, timeline)
    return timeline.model_copy(update={"episodes": episodes, "summary": summary})


def _episode(draft: Draft, timeline: Timeline, places: dict[int, int]) -> Episode:
    """`places` gives each event's index in the timeline, by its `id`."""
    start, end = draft.start, draft.end
    text = " ".join([*map(sentence, _sentences(draft)), *_quotation(draft, timeline)])
    inside = sorted(places[id(event)] for event in draft.events if start <= event.start and event.end <= end)
    return Episode(start=start, end=end, text=text, events=inside, importance=draft.importance)


def time_text(timeline: Timeline, seconds: float) -> str:
    """The time of day where the clock is known, and otherwise the offset, as a player shows it."""
    if not (now := clock_at(timeline, seconds)):
        return clock(seconds, hours=timeline.duration >= 3600)
    day = f"{now.day} {now:%b} " if timeline.analysed_seconds > 20 * 3600 else ""
    return f"{day}{now:%H:%M}" if timeline.analysed_seconds >= 15 * 60 else f"{now:%H:%M:%S}"


def _length(seconds: float) -> str:
    if seconds < 90:
        return counted(round(seconds), "second")
    hours, minutes = divmod(round(seconds / 60), 60)
    return " ".join(counted(count, unit) for count, unit in ((hours, "hour"), (minutes, "minute")) if count)


def _times(events: Sequence[Event]) -> str:
    """As in "twice"; "up to twice" if most of the events, but not all, are doubtful."""
    guesses = sum(certainty(event) < DOUBTFUL for event in events)
    words = _TIMES.get(len(events), f"{len(events):,} times")
    return f"up to {words}" if len(events) / 2 < guesses < len(events) else words


def _phrase(sound: Mention) -> Phrase:
    """Unidentified events with different descriptions get the general phrase, as no one of them fits all."""
    is_mixed = sound.is_unidentified and len({event.description for event in sound.events}) > 1
    return phrase(sound.events[0].label) if is_mixed else sound.phrase


def _clause(sound: Mention) -> str:
    return f"possibly {_phrase(sound).gerund}" if sound.is_doubtful else _phrase(sound).clause


def _nouns(sounds: Sequence[Mention]) -> str:
    """The doubtful come last, so that their "possibly" is not read with the others."""
    ordered = sorted(sounds, key=lambda sound: sound.is_doubtful)
    return listed([f"{'possibly ' * sound.is_doubtful}{_phrase(sound).noun}" for sound in ordered])


def _sentences(draft: Draft) -> list[str]:
    if draft.kind == "incident":
        return _incident(draft.sounds)
    sound = draft.sounds[0]
    if draft.kind == "returning":
        seconds = heard_seconds(sound.events)
        total = f", {_length(seconds)} in all" if seconds >= 60 else ""
        how_often = "on and off" if sound.phrase.manner == "steady" and total else _times(sound.events)
        return [f"{_clause(sound)} {how_often} over {_length(draft.seconds)}{total}"]
    words = _lasting(draft)
    if " on and off " in words and sound.phrase.manner == "counted":
        words += f", {_times(sound.events)}"
    if draft.companion:
        words += f", with {_nouns([Mention(tuple(draft.companion))])} {_times(draft.companion)}"
    return [words]


def _lasting(draft: Draft) -> str:
    words = _nouns(draft.sounds) if len(draft.sounds) > 1 else _clause(draft.sounds[0])
    is_unbroken = all(heard_seconds(sound.events) >= 0.75 * draft.seconds for sound in draft.sounds)
    return f"{words}{'' if is_unbroken else ' on and off'} for {_length(draft.seconds)}"


def _incident(sounds: Sequence[Mention]) -> list[str]:
    """The sounds in order, by the rules of the captions, and then any that the sentence could not hold."""
    sound, *others = sounds
    if not others:
        seconds = max(event.end for event in sound.events) - sound.events[0].start
        if seconds >= 8 and heard_seconds(sound.events) >= 0.75 * seconds:
            return [f"{_clause(sound)} for {_length(seconds)}"]
        if len(sound.events) > 1 and sound.phrase.manner != "counted" and seconds >= 8:
            return [f"{_clause(sound)} on and off for {_length(seconds)}"]
        is_counted = len(sound.events) > 1 and sound.phrase.manner == "counted"
        return [f"{_clause(sound)} {_times(sound.events)}" if is_counted else _clause(sound)]
    outline = Planner(in_full=True).plan([event for each in sounds[:_MOST_IN_ORDER] for event in each.events])
    named = {mention.label for mention in outline.mentions}
    rest = [each for each in sounds if each.label not in named][:_MOST_OTHERS]
    words = in_words(Passage(0, 0, outline), only_then=True)
    heard = sum(len(each.events) for each in sounds if each.label in named)
    if heard > sum(len(mention.events) for mention in outline.mentions):  # they go on taking turns
        words = f"{words.replace(' twice', '')}, and so on"
    return [words, *([f"also {_nouns(rest)}"] if rest else [])]


def _quotation(draft: Draft, timeline: Timeline) -> list[str]:
    """The first words that were said, in an episode that names a voice."""
    voices = (sound for sound in draft.sounds if sound.is_voice)
    if draft.kind == "returning" or not timeline.transcript or not (voice := next(voices, None)):
        return []
    first = voice.events[0]
    place = bisect_left(timeline.transcript, first.start, key=lambda said: (said.start + said.end) / 2)
    for said in timeline.transcript[place : place + 1]:
        if said.start < voice.events[-1].end and (words := said.text.split()):
            shown = " ".join(words[:_MOST_QUOTED_WORDS])[:80]
            return [f'"{shown}"' if shown == " ".join(words) else f'"{shown.rstrip(",.;:")}..."']
    return []


def _summary(drafts: list[Draft], timeline: Timeline) -> str:
    """The setting in a few words, the episodes that matter most, and the longest change of background."""
    best: dict[str, Draft] = {}
    for draft in sorted(drafts, key=lambda draft: -draft.importance):
        if not draft.is_background or draft.importance > 0.7:
            best.setdefault(draft.sounds[0].label, draft)
    news = list(best.values())[: 1 if timeline.activities else _MOST_HEADLINES]
    news = news[:1] + [each for each in news[1:] if each.importance >= max(NOTABLE, 0.6 * news[0].importance)]
    backgrounds = sorted((draft for draft in drafts if draft.is_background), key=lambda draft: -draft.seconds)
    share = heard_seconds(backgrounds[0].events) / (timeline.recorded_seconds or 1) if backgrounds else 0
    if not (setting := _activities(timeline)) and share > 0.6:
        news = [draft for draft in news if draft is not backgrounds[0]]
        setting = f"{_nouns(backgrounds.pop(0).sounds)} {'throughout' if share > 0.9 else 'most of the time'}"
    headlines = [_headline(draft, timeline) for draft in sorted(news, key=lambda draft: draft.start)]
    if len(headlines) > 1:
        headlines = [", ".join([*headlines[:-1], f"and {headlines[-1]}"])]
    change = next((draft for draft in backgrounds if draft not in news), None)
    last = f"{_lasting(change)} from {time_text(timeline, change.start)}" if change else ""
    return " ".join(map(sentence, filter(None, [setting or _setting(drafts, timeline), *headlines, last])))


def _setting(drafts: list[Draft], timeline: Timeline) -> str:
    """What fills most of the time, if quiet or up to three sounds do."""
    if heard_seconds(timeline.events) < 0.4 * timeline.recorded_seconds:
        return "" if timeline.filter else "mostly quiet"
    named = by_sound(event for draft in drafts for sound in draft.sounds for event in sound.events)
    main = sorted((sound for sound in named if not sound.is_unidentified), key=lambda sound: -sound.seconds)
    for some in (main[:1], main[:2], main[:3]):
        if heard_seconds(event for sound in some for event in sound.events) > timeline.recorded_seconds / 2:
            return f"mostly {_nouns(some)}"
    return ""


def _headline(draft: Draft, timeline: Timeline) -> str:
    start, end = (time_text(timeline, seconds) for seconds in (draft.start, draft.end))
    if draft.kind == "returning":
        return f"from {start} to {end} {_clause(draft.sounds[0])} now and then"
    if draft.kind == "lasting":
        return f"from {start} {_lasting(draft)}"
    # An incident's main sound, and the first of the others that matter.
    weighed = zip(draft.sounds[1:3], draft.weights[1:3], strict=True)
    others = [sound for sound, weight in weighed if weight >= draft.weights[0] / 2 and not sound.is_doubtful]
    main = sorted([draft.sounds[0], *sorted(others, key=_onset)[:1]], key=_onset)
    words = joined(list(map(_clause, main)))
    if "door creaks" in _sentences(draft)[0]:
        words = words.replace("something creaks", "a door creaks")
    return f"at {time_text(timeline, _onset(main[0]))} {words}"


def _onset(sound: Mention) -> float:
    return sound.events[0].start


def _activities(timeline: Timeline) -> str:
    labels = groupby(activity.label for activity in timeline.activities)
    names = [_ACTIVITY_WORDS.get(label, label) for label, _ in labels]
    if len(names) <= _MOST_ACTIVITIES:
        return f"it sounds like {', then '.join(names)}" if names else ""
    kinds = listed(list(dict.fromkeys(names))[:_MOST_ACTIVITIES])
    return f"it sounds like {kinds} by turns, beginning with {names[0]} and ending with {names[-1]}"
