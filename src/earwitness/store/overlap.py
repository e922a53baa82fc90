"""One recording counts once, however many timelines there are of it: copies, reviews, excerpts, joins.

Each second of a recording belongs to the fullest timeline that has it. Its events there come from the newest
review that covers the sound, or else from the fullest timeline that did not filter the sound out.
"""

import math
import os
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, field
from functools import cache
from itertools import chain, product
from typing import TypeVar

from earwitness.io.clocks import clock_keys
from earwitness.ontology.selection import admits
from earwitness.store.catalogue import Entry
from earwitness.store.identity import LEGACY_PREFIX, Sighting
from earwitness.store.inputs import is_media
from earwitness.store.listing import FILE, Listing, Piece, base_name
from earwitness.store.store import Aliases, Store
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
    layers: dict[tuple[Entry, float], list[Stretch]] = field(default_factory=dict)
    gains_channels: bool = True

    @property
    def is_plain(self) -> bool:
        return not (self.ceded or self.layers or self.entry.is_partial)

    @property
    def stretches(self) -> list[Stretch]:
        """The stretches that were recorded and analysed, and that count here."""
        pieces = self.entry.listing.pieces
        own = union((each.start, each.end) for each in pieces if each.start < each.end or len(pieces) == 1)
        return _less(own, self.ceded) if self.ceded else own

    @property
    def entries(self) -> list[Entry]:
        return [self.entry, *(entry for entry, _ in self.layers)]

    @property
    def labels(self) -> Set[str]:
        own = self.entry.listing.totals.keys()
        return set(own).union(*(entry.listing.totals for entry, _ in self.layers)) if self.layers else own

    @property
    def has_words(self) -> bool:
        return any(entry.listing.has_words for entry in self.entries)

    def listened_for(self, label: str) -> bool:
        """Whether the lack of this sound means that it was not heard, and not that it was filtered out."""
        if admits(self.entry.listing.filter, label):
            return True
        covered = [some for (entry, _), some in self.layers.items() if admits(entry.listing.filter, label)]
        return bool(covered) and not _less(self.stretches, chain(*covered))

    def add_layer(self, own: Piece, other: Entry, piece: Piece) -> None:
        """`own` and the `other` timeline's `piece` are the same audio."""
        shift = round(own.offset - piece.offset, 3)
        covered = max(own.start, piece.start + shift), min(own.end, piece.end + shift)
        self.layers.setdefault((other, shift), []).append(covered)

    def read(self, store: Store) -> Timeline:
        """The timeline with its layers applied, the most authoritative last, and without what it ceded."""
        timeline = self.entry.read(store)
        if self.is_plain:
            return timeline
        layers = {(self.entry, 0.0): _ALWAYS, **self.layers}
        lists: dict[str, list[Event]] = {"events": [], "rejected": []}
        transcript: list[Utterance] = []
        for entry, shift in sorted(layers, key=lambda layer: _authority(layer[0])):
            other = timeline if entry is self.entry else entry.read(store)
            covered = union(layers[entry, shift])
            if other.is_transcribed:
                spoken = [u.updated(words=shifted(u.words, shift)) for u in shifted(other.transcript, shift)]
                transcript = _begun_in(transcript, _less(_ALWAYS, covered)) + _begun_in(spoken, covered)
            for name, events in lists.items():
                theirs = self._on_channels(shifted(getattr(other, name), shift), other.channels, timeline)
                lists[name] = _outside(events, other, timeline, covered) + _cut(theirs, covered)
        if self.ceded or self.entry.is_partial:
            lists = {name: _cut(events, self.stretches) for name, events in lists.items()}
            transcript = _begun_in(transcript, self.stretches)
        listings, channels = [entry.listing for entry in self.entries], timeline.channels
        if self.gains_channels and channels:
            channels = sorted({number for listing in listings for number in listing.channels})
        edges = {edge for some in layers.values() for stretch in some for edge in stretch}
        lists = {name: _rejoined(events, edges) for name, events in lists.items()}
        transcript.sort(key=lambda utterance: utterance.start)
        edited = any(listing.review for listing in listings)
        return timeline.updated(**lists, transcript=transcript, channels=channels, edited=edited)

    def _on_channels(self, events: list[Event], channels: list[int], own: Timeline) -> list[Event]:
        """The events that a layer adds. If the layers have different channels, each event names its own."""
        if not own.channels or all(entry.listing.channels == own.channels for entry in self.entries):
            return events
        if self.gains_channels:
            return [event.updated(channels=event.channels or channels) for event in events]
        if channels == own.channels:
            return events
        wanted, heard = set(own.channels), {event.label for event in own.events}
        # An event of the mix does not say which channel held it, so it goes by its label.
        return [
            e for e in events if wanted & set(e.channels or channels) or (not e.channels and e.label in heard)
        ]


def count_once(entries: Sequence[Entry], aliases: Aliases) -> tuple[list[View], dict[Entry, Entry]]:
    """The views that count, and for each timeline that repeats another, wholly or in part, that other."""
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
                        views[owner].add_layer(its, entry, piece)
            views[entry].ceded += ceded
            if not ceded or _less([(piece.start, piece.end)], ceded):
                owners.append((entry, piece))
    return [view for view in views.values() if not view.ceded or view.stretches], repeats


def with_reviews(entry: Entry, reviews: Sequence[Entry], aliases: Aliases) -> View:
    """The timeline with those of the `reviews` that are of its audio and channels as layers."""
    view, channels = View(entry, gains_channels=False), set(entry.listing.channels)
    for group in _recordings([entry, *reviews], aliases):
        for own, (review, piece) in product([piece for each, piece in group if each is entry], group):
            is_elsewhere = channels and (theirs := review.listing.channels) and channels.isdisjoint(theirs)
            if review is not entry and not is_elsewhere and _shared(own, piece):
                view.add_layer(own, review, piece)
    return view


def shifted(spans: Iterable[Timed], seconds: float) -> list[Timed]:
    if not seconds:
        return list(spans)
    return [s.updated(start=round(s.start + seconds, 3), end=round(s.end + seconds, 3)) for s in spans]


def _begun_in(transcript: list[Utterance], stretches: list[Stretch]) -> list[Utterance]:
    return [each for each in transcript if any(start <= each.start < end for start, end in stretches)]


def _recordings(entries: Sequence[Entry], aliases: Aliases) -> Iterator[list[tuple[Entry, Piece]]]:
    """The groups of two or more pieces that are one recording. Pieces that share a key are in one group."""
    pieces = [(entry, place, piece) for entry in entries for place, piece in enumerate(entry.listing.pieces)]
    ids = Counter(aliases[piece.recording_id] for _, _, piece in pieces)
    needs_names = None in ids or bool(aliases)
    names = Counter(base_name(piece.name) for _, _, piece in pieces if needs_names)
    groups: dict[Hashable, list[tuple[Entry, Piece]]] = {}
    found: list[list[tuple[Entry, Piece]]] = []
    occurrences = Counter[Hashable]()
    # Those with an id and a clock begin the groups, which the others can then join.
    for entry, place, piece in sorted(pieces, key=lambda each: (not each[2].recording_id, not each[2].clock)):
        own_id = aliases[piece.recording_id]
        if (not own_id or ids[own_id] == 1) and names[base_name(piece.name)] < 2:
            continue
        by_contents, any_clock = list[Hashable](), list[Hashable]()
        if own_id:
            occurrences[entry, own_id] += 1
            any_clock = [(own_id, occurrences[entry, own_id])]
            by_contents += [(own_id, key) for key in clock_keys(piece.clock)] or any_clock
            by_contents += _file_keys(entry.sources[place:], own_id, aliases)
        by_name = _name_keys(entry, piece) if needs_names else []
        group = next((groups[key] for key in by_contents or by_name if key in groups), None)
        if group is None:
            found.append(group := [])
        group.append((entry, piece))
        for key in by_contents + by_name + any_clock:
            groups.setdefault(key, group)
    return (group for group in found if len(group) > 1)


def _file_keys(sources: Sequence[Sighting], own_id: str, aliases: Aliases) -> list[Hashable]:
    """Equal audio with different clocks is two recordings, unless it is one file, renamed or retagged."""
    if not (sources and (source := sources[0]).path and aliases[source.recording_id] == own_id):
        return []
    renamed = [(own_id, source.inode, *source.stamp.split()[:2])] if source.inode else []  # size and date
    return [(own_id, "at", source.path), (source.path, source.stamp), *renamed]


def _name_keys(entry: Entry, piece: Piece) -> list[Hashable]:
    """A timeline with no id matches one of its name and clock that lies beside it, or has its first event."""
    named, keys = (base_name(piece.name), piece.clock and piece.clock[:19]), list[Hashable]()
    if entry.path:
        folder, name = os.path.split(os.path.realpath(entry.path))
        keys += [(named[0], folder, name), *([(named, folder)] if is_media(piece.name) else [])]
    if entry.listing.first:
        keys.append((named, "begins", entry.listing.first))
    return keys


def _fullness(entry: Entry) -> tuple[float, ...]:
    """Sorts the timelines of one recording. The fullest is the one that counts."""
    listing, first = entry.listing, entry.listing.pieces[0]
    is_legacy = (first.recording_id or LEGACY_PREFIX).startswith(LEGACY_PREFIX)
    return (
        not listing.filter,
        not listing.channels,
        len(listing.pieces),
        round(sum(piece.end - piece.start for piece in listing.pieces)),
        len(listing.totals) if is_legacy else math.inf,  # release 0.2 did not note its filter
        bool(first.clock),
        # A recording that was renamed shows under its new name.
        any(s.recording_id == first.recording_id and os.path.exists(s.path) for s in entry.sources[:1]),  # noqa: PTH110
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
    are_empty = start == end and its.start == its.end and piece.start == piece.end
    return (start, end) if start < end or are_empty else None


def _outside(events: list[Event], layer: Timeline, own: Timeline, covered: list[Stretch]) -> list[Event]:
    """What is left of the events once the layer replaces its sounds and channels where it is `covered`."""
    labels = {event.label for event in (*layer.events, *layer.rejected)}
    replaced, kept = list[Event](), list[Event]()
    for event in events:
        if layer.channels and event.channels:
            is_its_own = not set(event.channels).isdisjoint(layer.channels)
        else:  # in a mix, a timeline of other channels replaces only the sounds that it has
            is_its_own = layer.channels == own.channels or event.label in labels
        # A person may mark a sound on a page whose filter leaves it out.
        marks = (e for e in layer.events if e.label == event.label and e.overlap(event) > 0)
        is_covered = admits(layer.filter, event.label) or (event.label in labels and any(marks))
        (replaced if is_its_own and is_covered else kept).append(event)
    return kept + _cut(replaced, _less(_ALWAYS, covered))


def _rejoined(events: list[Event], edges: set[float]) -> list[Event]:
    """The events in order. A sound that runs across the edge of a layer is one event again."""
    joined: list[Event] = []
    ending: dict[tuple[str, float], int] = {}
    for event in by_onset(events):
        if (place := ending.get((event.label, event.start))) is None or event.start not in edges:
            place = len(joined)
            joined.append(event)
        else:
            joined[place] = joined[place].updated(end=event.end)
        ending[event.label, event.end] = place
    return joined


def _cut(events: list[Event], stretches: list[Stretch]) -> list[Event]:
    """The parts of the events that lie in the stretches, less the slivers that a cut leaves."""
    whole = set(events)
    parts = chain(*within(events, stretches))
    return [part for part in parts if part in whole or part.seconds >= SHORTEST_REST_SECONDS]


def _less(stretches: list[Stretch], removed: Iterable[Stretch]) -> list[Stretch]:
    """Subtracts `removed` from `stretches`, which are sorted and do not overlap."""
    rest, edges = list[Stretch](), list(chain(*union(removed)))
    for start, end in stretches:
        first, last = bisect_right(edges, start), bisect_left(edges, end)
        # After an odd number of edges, `start` lies in a removed stretch. The points then alternate.
        points = [start, *edges[first:last], end][first % 2 :]
        rest += zip(points[::2], points[1::2], strict=False)
    return [(start, end) for start, end in rest if end - start >= SHORTEST_REST_SECONDS]
