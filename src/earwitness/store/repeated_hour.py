"""Under a search's --timezone, places saved timelines in the hour that comes twice."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from pathlib import PurePath

from earwitness.io.named_times import recorder_in_name
from earwitness.io.zones import comes_twice, settle
from earwitness.store.catalogue import Entry


def settle_clocks(entries: Sequence[Entry], zone: str) -> None:
    """Gives an offset to each piece whose clock comes twice, if its recorder's other files show which."""
    pieces = [
        (entry.listing.pieces, place, entry.path, datetime.fromisoformat(piece.clock))
        for entry in entries
        for place, piece in enumerate(entry.listing.pieces)
        if piece.clock
    ]
    days = {clock.toordinal() for *_, clock in pieces if comes_twice(clock, zone)}
    recorders = defaultdict(list)
    for listed, place, path, clock in pieces:
        if any(abs(clock.toordinal() - day) <= 1 for day in days):
            named = PurePath(path).parent / listed[place].name
            recorders[recorder_in_name(named)].append((listed, place, clock))
    for own in recorders.values():
        files = [(clock, listed[place].end - listed[place].offset) for listed, place, clock in own]
        for index, start in settle(files, zone).items():
            listed, place, _ = own[index]
            listed[place] = listed[place]._replace(clock=start.isoformat())
