"""The spectrogram that a page shows, as JPEG tiles."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import av
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

BANDS = 160
TILE_COLUMNS = 4096
FINEST_COLUMN_SECONDS = 0.008
WINDOW_SECONDS = 0.032
RANGE_DB = 65
FLOOR_DB = -127
QUIETEST_TOP_DB = -55  # so that silence stays dark
PALETTE = np.array(
    [(12, 12, 28), (48, 24, 92), (128, 40, 122), (214, 72, 100), (250, 152, 96), (253, 246, 196)]
)


@dataclass(frozen=True)
class Spectrogram:
    """`peak` is that of the samples that were drawn."""

    column_seconds: float
    tiles: list[bytes]
    peak: float


def draw(
    blocks: Iterable[np.ndarray], rate: int, seconds: float, most_tiles: int = 16, top_db: float | None = None
) -> Spectrogram:
    """`top_db` is the level that is drawn brightest. By default it is the loudest in these blocks."""
    window = round(WINDOW_SECONDS * rate)
    wanted = max(FINEST_COLUMN_SECONDS, seconds / most_tiles / TILE_COLUMNS) * rate
    hop, pooled = min(math.ceil(wanted), window), math.ceil(wanted / window)
    levels, peak = _levels(blocks, rate, window, hop, pooled)
    if top_db is None:
        top_db = FLOOR_DB + (float(np.percentile(levels.max(axis=1), 99)) if len(levels) else 0)
    top = max(top_db, QUIETEST_TOP_DB) - FLOOR_DB
    stops = np.linspace(top - RANGE_DB, top, len(PALETTE))
    colours = np.stack([np.interp(range(256), stops, shade) for shade in PALETTE.T], axis=1).astype(np.uint8)
    tiles = (levels[at : at + TILE_COLUMNS].T[::-1] for at in range(0, len(levels), TILE_COLUMNS))
    return Spectrogram(hop * pooled / rate, [_jpeg(colours[tile]) for tile in tiles], peak)


def ticks(rate: int) -> dict[str, float]:
    """The height of some round frequencies, as a share of the spectrogram's."""
    shown = (khz for khz in (0.5, 2, 5, 10) if khz < rate / 2000)
    return {f"{khz:g} kHz": float(_mel(khz * 1000) / _mel(rate / 2)) for khz in shown}


def _levels(
    blocks: Iterable[np.ndarray], rate: int, window: int, hop: int, pooled: int
) -> tuple[np.ndarray, float]:
    """(columns, BANDS) in dB above FLOOR_DB, and the samples' peak. A column averages `pooled` windows."""
    levels, peak = [np.empty((0, BANDS), np.uint8)], 0.0
    taper, bands = np.hanning(window).astype(np.float32), _bands(rate, window)
    waiting = np.zeros((window - hop) // 2, np.float32)  # centres each window on its column
    for block in blocks:
        peak = max(peak, float(np.abs(block).max()))
        waiting = np.concatenate([waiting, block])
        columns = (len(waiting) - window + hop) // (hop * pooled)
        if columns > 0:
            windows = sliding_window_view(waiting, window)[::hop][: columns * pooled]
            power = np.abs(np.fft.rfft(windows * taper, norm="forward")) ** 2
            decibels = 10 * np.log10(power.reshape(columns, pooled, -1).mean(axis=1) @ bands + 1e-20)
            levels.append(np.clip(np.rint(decibels - FLOOR_DB), 0, 255).astype(np.uint8))
            waiting = waiting[columns * pooled * hop :]
    return np.concatenate(levels), peak


def _mel(hertz: float | np.ndarray) -> np.ndarray:
    return np.log1p(np.asarray(hertz) / 700)


def _bands(rate: int, window: int) -> np.ndarray:
    """(bins, BANDS) triangles, each at least as wide as a bin, so that no low band is empty."""
    centres = 700 * np.expm1((np.arange(BANDS) + 0.5) / BANDS * _mel(rate / 2))
    widths = np.maximum(np.gradient(centres), rate / window)
    distances = np.abs(np.fft.rfftfreq(window, 1 / rate)[:, None] - centres) / widths
    return np.maximum(1 - distances, 0).astype(np.float32)


def _jpeg(pixels: np.ndarray) -> bytes:
    encoder = av.CodecContext.create("mjpeg", "w")
    encoder.height, encoder.width = pixels.shape[:2]
    encoder.pix_fmt = "yuvj420p"
    encoder.qmin = encoder.qmax = 4
    frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="rgb24")
    return b"".join(bytes(packet) for packet in encoder.encode(frame))
