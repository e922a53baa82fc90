"""What the report shows and plays of the recording itself."""

import io
from base64 import b64encode
from pathlib import Path

import av
import numpy as np

from earwitness.audio.decode import open_recording
from earwitness.export import spectrogram
from earwitness.export.links import relative_url
from earwitness.timeline import Timeline

LONGEST_EMBEDDED_SECONDS = 600
MOST_GAIN = 16


def preview(timeline: Timeline, audio: Path, output: Path | None) -> tuple[str, dict[str, object]]:
    """The address of the sound, and the spectrogram as the page's script takes it."""
    rate = 32000 if (timeline.sample_rate or 0) > 24000 else 16000
    with open_recording(audio, rate=rate, end=timeline.duration) as recording:
        if timeline.duration <= LONGEST_EMBEDDED_SECONDS:
            blocks = list(recording.blocks())
            sound = _data_url("audio/mpeg", _mp3(blocks, rate))
            picture = spectrogram.draw(blocks, rate, timeline.duration)
        else:
            sound = relative_url(audio, output)
            picture = spectrogram.draw(recording.blocks(), rate, timeline.duration)
    return sound, {
        "columnSeconds": picture.column_seconds,
        "tileColumns": spectrogram.TILE_COLUMNS,
        "tiles": [_data_url("image/jpeg", tile) for tile in picture.tiles],
        "ticks": picture.ticks,
    }


def _mp3(blocks: list[np.ndarray], rate: int) -> bytes:
    """Every browser plays MP3, whatever the source was. A quiet recording is turned up."""
    peak = max((float(np.abs(block).max()) for block in blocks), default=0.0)
    gain = np.float32(0.9 / max(peak, 0.9 / MOST_GAIN))
    file = io.BytesIO()
    with av.open(file, "w", format="mp3") as container:
        stream = container.add_stream("mp3", rate=rate, layout="mono", bit_rate=2 * rate)
        assert isinstance(stream, av.AudioStream)
        for block in blocks:
            frame = av.AudioFrame.from_ndarray((block * gain)[None], format="fltp", layout="mono")
            frame.sample_rate = rate
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return file.getvalue()


def _data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{b64encode(content).decode()}"
