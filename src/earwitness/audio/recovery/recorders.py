"""Recorders' quirks: AudioMoth's skipped quiet stretches, time expansion, and corrupt samples."""

import re

import numpy as np

from earwitness.audio.wav import Header, guano_fields

BLOCK_BYTES = 512
MOST_SKIPPED_BLOCKS = (1 << 32) // BLOCK_BYTES  # AudioMoth ends a recording where a WAV file must
SKIPPED = "The recorder was triggered, and skipped the quiet stretches; they are taken as silence."
LOUDEST_SAMPLE = 2.0**31  # some programs write floats on the scale of integers
# No real click has a single sample this far above every other.
WILD_RATIO = 8.0
FAINTEST_WILD_SAMPLE = 0.01
# If the peak is over OVERLOAD times full scale, up to MOST_WILD_SAMPLES may be corrupt together.
OVERLOAD, MOST_WILD_SAMPLES = 4.0, 16
WILD = "Single samples are far louder than all around them; they are taken as faults, and left out."


def may_skip(header: Header) -> bool:
    return header.raw_format[::2] == ("s16le", 1)


def skips(data: bytes, offset: int) -> list[tuple[int, int]]:
    """Find AudioMoth's skip markers in `data`, which lies at `offset` in its file.

    Returns each marker's offset, and the number of bytes of silence that it stands for.

    A marker is one aligned block: a count of blocks as 32 samples of ±1, low bit first, and then zeros.
    """
    lead = min(-offset % BLOCK_BYTES, len(data))
    count = (len(data) - lead) // BLOCK_BYTES
    blocks = np.frombuffer(data, "<i2", count * BLOCK_BYTES // 2, lead).reshape(count, BLOCK_BYTES // 2)
    found = np.flatnonzero((blocks[:, 31] == -1) & (blocks[:, 32] == 0))
    found = found[(np.abs(blocks[found, :32]) == 1).all(axis=1) & ~blocks[found, 32:].any(axis=1)]
    lengths = (blocks[found, :32] > 0) @ (1 << np.arange(32, dtype=np.int64))
    is_skip = (lengths > 0) & (lengths < MOST_SKIPPED_BLOCKS)
    skips = zip(found[is_skip].tolist(), lengths[is_skip].tolist(), strict=True)
    return [(offset + lead + index * BLOCK_BYTES, length * BLOCK_BYTES) for index, length in skips]


def time_expansion(guano: bytes) -> list[str]:
    """A warning, if the GUANO chunk says that the audio is slowed."""
    factor = guano_fields(guano).get("TE", "")
    if not re.fullmatch(r"\d+(\.\d*)?", factor) or float(factor) <= 1:
        return []
    return [
        f"The audio is slowed {float(factor):g} times (time expansion, says its GUANO metadata), as bat "
        "recorders do: the sounds named are not what was there, and times are those of the slowed audio."
    ]


def mend(channels: np.ndarray) -> list[str]:
    """Remove NaN, infinite and lone huge samples from (channels, samples), in place. Returns warnings."""
    warnings = []
    for samples in channels:
        for _ in range(MOST_WILD_SAMPLES):
            at = max(int(samples.argmax()), int(samples.argmin()), key=lambda at: abs(samples[at]))
            peak = abs(float(samples[at]))
            if not peak <= LOUDEST_SAMPLE:  # true of NaN too
                samples[~(np.abs(samples) <= LOUDEST_SAMPLE)] = 0
                warnings.append("Some samples are NaN or infinite; they are taken as silence.")
                continue
            most, limit = MOST_WILD_SAMPLES if peak > OVERLOAD else 1, peak / WILD_RATIO
            near = samples[max(0, at - 64) : at + 64]
            if peak < FAINTEST_WILD_SAMPLE or np.count_nonzero(np.abs(near) > limit) > most:
                break
            wild = np.flatnonzero(np.abs(samples) > limit)
            if len(wild) > most or len(samples) < 64:
                break
            samples[wild] = 0
            samples[wild] = (samples.take(wild - 1, mode="clip") + samples.take(wild + 1, mode="clip")) / 2
            warnings.append(WILD)
    return warnings
