"""One recording counts once, however many timelines there are of it: copies, reviews, excerpts, joins.

Each second of a recording belongs to the fullest timeline that has it. Its events there come from the newest
review that covers the sound, or else from the fullest timeline that did not filter the sound out.
"""

import math
import os
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import chain
from typing import TypeVar

from earwitness.io.clocks import clock_keys
from earwitness.ontology.selection import admits
from earwitness.store.catalogue import Entry
from earwitness.store.identity import LEGACY_PREFIX, Sighting
from earwitness.store.inputs import is_media
from earwitness.store.listing import FILE, Listing, Piece, base_name
from earwitness.store.store import Store
from earwitness.timeline import Event, Span, Stretch, Timeline, Utterance, by_onset, union, within

SHORTEST_REST_SECONDS = 0.1
_ALWAYS = [(-math.inf, math.inf)]

Timed = TypeVar("Timed", bound=Span)


@dataclass(slots=True, eq=False)
class View:
    """A timeline as it counts. Other timelines have its `ceded` stretches.

    `layers` are the other timelines that add events to it, each with the shift from their seconds to its
    own, and the stretches that they cover. Unless it `gains_channels`, they add nothing of other channels.
    """

    entry: Entry
    ceded: list[Stretch] = field(default_factory=list)
    layers: dict[tuple[Entry, float], list[Stretch]] | None = None
    gains_channels: bool = True

    @property
    def is_plain(self) -> bool:
        return not (self.ceded or self.layers or self.entry.is_partial)

    @property
    def stretches(self) -> list[Stretch]:
        """Those that were recorded and analysed, and that count here."""
        pieces = self.entry.listing.pieces
        own = union(
            (piece.start, piece.end) for piece in pieces if piece.start < piece.end or len(pieces) == 1
        )
        return _less(own, self.ceded) if self.ceded else own

    @property
    def entries(self) -> list[Entry]:
        return [self.entry, *(entry for entry, _ in self.layers or ())]

    def listened_for(self, label: str) -> bool:
        """Whether the lack of this sound means that it was not heard, and not that it was filtered out."""
        if admits(self.entry.listing.filter, label):
            return True
        layers = (self.layers or {}).items()
        covered = [
            each for (entry, _), some in layers if admits(entry.listing.filter, label) for each in some
        ]
        return bool(covered) and not _less(self.stretches, covered)

    def read(self, store: Store) -> Timeline:
        timeline = self.entry.read(store)
        if self.is_plain:
            return timeline
        layers = {(self.entry, 0.0): _ALWAYS, **(self.layers or {})}
        lists: dict[str, list[Event]] = {"events": [], "rejected": []}
        transcript: list[Utterance] = []
        for entry, shift in sorted(layers, key=lambda layer: _authority(layer[0])):
            other = timeline if entry is self.entry else entry.read(store)
            covered = union(layers[entry, shift])
            if other.is_transcribed:
                spoken = [_shifted_words(utterance, shift) for utterance in other.transcript]
                transcript = _begun_in(transcript, _less(_ALWAYS, covered)) + _begun_in(spoken, covered)
            for name, events in lists.items():
                theirs = self._on_channels(shifted(getattr(other, name), shift), other, timeline)
                lists[name] = _outside(events, other, timeline.channels, covered) + _cut(theirs, covered)
        if self.ceded or self.entry.is_partial:
            lists = {name: _cut(events, self.stretches) for name, events in lists.items()}
            transcript = _begun_in(transcript, self.stretches)
        listings = [entry.listing for entry in self.entries]
        edges = {edge for some in layers.values() for stretch in some for edge in stretch}
        changes: dict[str, object] = {name: _rejoined(events, edges) for name, events in lists.items()}
        changes["transcript"] = sorted(transcript, key=lambda utterance: utterance.start)
        changes["edited"] = any(listing.review for listing in listings)
        if self.gains_channels and timeline.channels:
            changes["channels"] = sorted({number for listing in listings for number in listing.channels})
        return timeline.model_copy(update=changes)

    def _on_channels(self, events: list[Event], other: Timeline, own: Timeline) -> list[Event]:
        """What a layer's events add.

        Among timelines of different channels, each event says which are its own.
        """
        if (
            self.gains_channels
            and own.channels
            and any(e.listing.channels != own.channels for e in self.entries)
        ):
            return [
                event.model_copy(update={"channels": event.channels or other.channels}) for event in events
            ]
        if not own.channels or other.channels == own.channels:
            return events
        heard = {event.label for event in own.events}  # the mix does not say which channel held a sound
        return [
            event
            for event in events
            if set(event.channels or other.channels) & set(own.channels)
            or (not event.channels and event.label in heard)
        ]


@dataclass
class Counted:
    """`repeats` pairs each timeline that gave way, wholly or in part, with the one that it gave way to."""

    views: list[View]
    repeats: dict[Entry, Entry] = field(default_factory=dict)


def count_once(entries: Sequence[Entry], aliases: dict[str, str]) -> Counted:
    views, repeats = {entry: View(entry) for entry in entries}, dict[Entry, Entry]()
    fullness = cache(_fullness)
    for group in _recordings(entries, aliases):
        owners: list[tuple[Entry, Piece]] = []
        for entry, piece in sorted(group, key=lambda each: fullness(each[0]), reverse=True):
            ceded = []
            for owner, its in owners:
                if owner is not entry and (shared := _shared(piece, its)):
                    ceded.append(shared)
                    repeats.setdefault(entry, owner)
                    if _adds_to(owner.listing, entry.listing):
                        _add_layer(views[owner], its, entry, piece)
            views[entry].ceded += ceded
            if not ceded or _less([(piece.start, piece.end)], ceded):
                owners.append((entry, piece))
    return Counted([view for view in views.values() if not view.ceded or view.stretches], repeats)


def with_reviews(entry: Entry, reviews: Sequence[Entry], aliases: dict[str, str]) -> View:
    """The timeline under those of the `reviews` that are of its audio."""
    view, channels = View(entry, gains_channels=False), set(entry.listing.channels)
    for group in _recordings([entry, *reviews], aliases):
        for its in (piece for each, piece in group if each is entry):
            for review, piece in group:
                is_elsewhere = (
                    channels and review.listing.channels and channels.isdisjoint(review.listing.channels)
                )
                if review is not entry and not is_elsewhere and _shared(its, piece):
                    _add_layer(view, its, review, piece)
    return view


def shifted(events: Iterable[Timed], seconds: float) -> list[Timed]:
    return [
        event.model_copy(
            update={"start": round(event.start + seconds, 3), "end": round(event.end + seconds, 3)}
        )
        if seconds
        else event
        for event in events
    ]


def _shifted_words(utterance: Utterance, seconds: float) -> Utterance:
    return shifted([utterance], seconds)[0].model_copy(update={"words": shifted(utterance.words, seconds)})


def _begun_in(transcript: list[Utterance], stretches: list[Stretch]) -> list[Utterance]:
    return [each for each in transcript if any(start <= each.start < end for start, end in stretches)]


def _source_of(entry: Entry, place: int) -> Sighting | None:
    """Where the audio of one piece was last seen. The file there may since have been replaced."""
    return entry.sources[place] if place < len(entry.sources) else None


def _recordings(entries: Sequence[Entry], aliases: dict[str, str]) -> Iterator[list[tuple[Entry, Piece]]]:
    """The groups of two or more pieces that are one recording."""
    pieces = [(entry, place, piece) for entry in entries for place, piece in enumerate(entry.listing.pieces)]
    ids = Counter(aliases.get(piece.recording_id or "", piece.recording_id) for _, _, piece in pieces)
    is_loose = None in ids or bool(aliases)
    names = Counter(base_name(piece.name) for _, _, piece in pieces) if is_loose else Counter()
    groups: dict[Hashable, list[tuple[Entry, Piece]]] = {}
    found: list[list[tuple[Entry, Piece]]] = []
    occurrences = Counter[Hashable]()
    # Those with an id and a clock begin the groups, which the others can then join.
    for entry, place, piece in sorted(pieces, key=lambda each: (not each[2].recording_id, not each[2].clock)):
        own_id = aliases.get(piece.recording_id or "", piece.recording_id)
        if (not own_id or ids[own_id] == 1) and names[base_name(piece.name)] < 2:
            continue
        by_contents: list[Hashable] = []
        if own_id:
            occurrences[entry, own_id] += 1
            any_clock = own_id, occurrences[entry, own_id]
            by_contents = [(own_id, key) for key in clock_keys(piece.clock)]
            by_contents = [*(by_contents or [any_clock]), *_file_ties(entry, place, own_id, aliases)]
        by_name = _name_ties(entry, piece) if is_loose else []
        group = next((groups[tie] for tie in by_contents or by_name if tie in groups), None)
        if group is None:
            found.append(group := [])
        group.append((entry, piece))
        for tie in (*by_contents, *by_name, *([any_clock] if own_id else [])):
            groups.setdefault(tie, group)
    return (group for group in found if len(group) > 1)


def _file_ties(entry: Entry, place: int, own_id: str, aliases: dict[str, str]) -> list[Hashable]:
    """Equal audio with different clocks is two recordings, unless it is one file that was renamed or
    retagged.
    """
    source = _source_of(entry, place)
    if not (source and source.path and aliases.get(source.recording_id, source.recording_id) == own_id):
        return []
    size_and_date = tuple(source.stamp.split()[:2])
    renamed = [(own_id, source.inode, size_and_date)] if source.inode else []
    return [(own_id, "at", source.path), (source.path, source.stamp), *renamed]


def _name_ties(entry: Entry, piece: Piece) -> list[Hashable]:
    """A timeline with no id is tied to one of its name and clock, if that lies beside it or begins alike."""
    named, ties = (base_name(piece.name), piece.clock and piece.clock[:19]), list[Hashable]()
    if entry.path:
        folder, name = os.path.split(os.path.realpath(entry.path))
        ties += [(named[0], folder, name), *([(named, folder)] if is_media(piece.name) else [])]
    if entry.listing.first:
        ties.append((named, "begins", entry.listing.first))
    return ties


def _fullness(entry: Entry) -> tuple[float, ...]:
    listing, source = entry.listing, _source_of(entry, 0)
    # A recording that was renamed shows under its new name.
    is_current = source and source.recording_id == listing.pieces[0].recording_id
    return (
        not listing.filter,
        not listing.channels,
        len(listing.pieces),
        round(sum(piece.end - piece.start for piece in listing.pieces)),
        # Release 0.2 did not note its filter, so of its timelines the one with more sounds is the fuller.
        len(listing.totals)
        if (listing.pieces[0].recording_id or LEGACY_PREFIX).startswith(LEGACY_PREFIX)
        else math.inf,
        bool(listing.pieces[0].clock),
        bool(is_current and source and os.path.exists(source.path)),  # noqa: PTH110
        listing.review,
        entry.slot == FILE,
        entry.modified_ns,
    )


def _authority(entry: Entry) -> tuple[float, ...]:
    review = entry.listing.review
    return (review, entry.modified_ns) if review else (0, *_fullness(entry))


def _adds_to(owner: Listing, other: Listing) -> bool:
    """Whether a timeline that gives way has verdicts, words, sounds or channels that the owner lacks."""
    has_more_sounds = owner.filter not in (None, other.filter)
    has_more_channels = bool(owner.channels) and not set(other.channels) <= set(owner.channels)
    return bool(other.review) or other.has_words > owner.has_words or has_more_sounds or has_more_channels


def _shared(piece: Piece, its: Piece) -> Stretch | None:
    """The stretch that both have, in the seconds of the first one's timeline."""
    shift = piece.offset - its.offset
    start, end = max(piece.start, its.start + shift), min(piece.end, its.end + shift)
    return (
        (start, end)
        if start < end or (start == end and its.start == its.end and piece.start == piece.end)
        else None
    )


def _add_layer(view: View, its: Piece, other: Entry, piece: Piece) -> None:
    shift = round(its.offset - piece.offset, 3)
    view.layers = view.layers or defaultdict(list)
    view.layers[other, shift].append((max(its.start, piece.start + shift), min(its.end, piece.end + shift)))


def _outside(
    events: list[Event], layer: Timeline, channels: list[int], covered: list[Stretch]
) -> list[Event]:
    """What is left of the events once the layer speaks for its sounds and channels where it is `covered`."""
    labels = {event.label for event in (*layer.events, *layer.rejected)}
    replaced, kept = list[Event](), list[Event]()
    for event in events:
        if layer.channels and event.channels:
            is_its_own = not set(event.channels).isdisjoint(layer.channels)
        else:  # of a mix, a timeline of other channels speaks only for the sounds that it has
            is_its_own = layer.channels == channels or event.label in labels
        # A person may mark a sound on a page whose filter leaves it out.
        is_covered = admits(layer.filter, event.label) or (
            event.label in labels
            and any(e.label == event.label and e.overlap(event) > 0 for e in layer.events)
        )
        (replaced if is_its_own and is_covered else kept).append(event)
    return kept + _cut(replaced, _less(_ALWAYS, covered))


def _rejoined(events: list[Event], edges: set[float]) -> list[Event]:
    """In order. A sound that runs across the edge of a layer is one event again."""
    joined: list[Event] = []
    ending: dict[tuple[str, float], int] = {}
    for event in by_onset(events):
        if (place := ending.get((event.label, event.start))) is None or event.start not in edges:
            place = len(joined)
            joined.append(event)
        else:
            joined[place] = joined[place].model_copy(update={"end": event.end})
        ending[event.label, event.end] = place
    return joined


def _cut(events: list[Event], stretches: list[Stretch]) -> list[Event]:
    """The parts of the events that lie in the stretches, less the slivers that a cut leaves."""
    whole = set(events)
    parts = chain(*within(events, stretches))
    return [part for part in parts if part in whole or part.seconds >= SHORTEST_REST_SECONDS]


def _less(stretches: list[Stretch], removed: Iterable[Stretch]) -> list[Stretch]:
    """`stretches` are in order and apart."""
    rest, holes = [], iter([*union(removed), (math.inf, math.inf)])
    hole = next(holes)
    for start, end in stretches:
        while hole[0] < end:
            rest.append((start, hole[0]))
            start = max(start, hole[1])
            if hole[1] > end:
                break
            hole = next(holes)
        rest.append((start, end))
    return [(start, end) for start, end in rest if end - start >= SHORTEST_REST_SECONDS]
