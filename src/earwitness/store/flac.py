"""Hashes an undamaged FLAC file's frames without demuxing it, in a third of the time and to the same digest.

FFmpeg's packets are exactly the bytes from the first frame to the end of the file, unless it meets damage.
Each frame ends in a CRC, so a run of intact frames, read as one polynomial over GF(2), is a multiple of the
CRC's factor x^15 + x + 1. That factor divides x^32767 + 1, so blocks whose length is a multiple of 32767 can
be added by XOR first, and only their sum has to be divided.
"""

from typing import Any, BinaryIO

import numpy as np

BLOCK_BYTES = 2 * 32767


def with_frames(contents: Any, file: BinaryIO, first_packet: Any) -> Any:
    """A copy of the hash `contents` with the frames added, or None if they are not surely intact."""
    contents, position, header = contents.copy(), file.tell(), bytes(first_packet)[:3]
    file.seek(max(first_packet.pos or 0, 0))
    total, block = np.zeros(BLOCK_BYTES, np.uint8), file.read(BLOCK_BYTES)
    is_intact = block.startswith(bytes(first_packet))
    while is_intact and block:
        contents.update(block)
        total[: len(block)] ^= np.frombuffer(block, np.uint8)
        # Zeros pass the CRC, but FFmpeg drops a long stretch that has no frame header.
        is_intact = header in block or len(block) < BLOCK_BYTES
        block = file.read(BLOCK_BYTES)
    file.seek(position)
    return contents if is_intact and not _remainder(int.from_bytes(total.tobytes())) else None


def _remainder(polynomial: int) -> int:
    """Modulo x^15 + x + 1. Over GF(2), x^(15 n) then equals x^n + 1 wherever n is a power of two."""
    for n in (1 << power for power in reversed(range(16))):
        while high := polynomial >> 15 * n:
            polynomial ^= high << 15 * n ^ high << n ^ high
    return polynomial
