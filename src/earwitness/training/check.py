"""`earwitness train --check`: what the tables hold, what audio is missing, and how long an epoch is.

Nothing here imports PyTorch, and nothing is written.
"""

import math
from collections.abc import Sequence

from earwitness.audio.spectra import SAMPLE_RATE
from earwitness.training.recordings import Recordings, Rows


def check_tables(tables: Sequence[Rows], audio: Recordings) -> list[list]:
    """Decode every clip, as training would. Gives the labels of those that are usable, table by table."""
    usable = []
    for table in tables:
        found = audio.join(
            table, lambda clip, row: (row, len(clip.load(SAMPLE_RATE)) / SAMPLE_RATE), shown=20
        )
        minutes = sum(seconds for _, seconds in found) / 60
        print(
            f"{table.path}: {len(found)} of {len(table.clips)} clips have audio, {minutes:.1f} minutes in all"
        )
        usable.append([row for row, _ in found])
    return usable


def epoch_length(examples: int, what: str, batch_size: int, epochs: int) -> str:
    batches = math.ceil(examples / batch_size)
    return (
        f"an epoch is {examples} {what} in {batches} batches of up to {batch_size}; {epochs} epochs are run"
    )
