"""CPU seconds to turn an hour of stereo audio into mono blocks, beside FFmpeg's decoding alone.

python benchmarks/decoding.py
"""

import tempfile
import time
from pathlib import Path

import av
import numpy as np

from earwitness.audio.decode import load, open_recording

EXAMPLE = Path(__file__).parents[1] / "examples" / "yard.ogg"
SECONDS, RATE = 120, 44100
CODECS = {"wav": "pcm_s16le", "flac": "flac", "mp3": "libmp3lame", "m4a": "aac", "opus": "libopus"}


def write(path: Path, codec: str, stereo: np.ndarray) -> None:
    with av.open(str(path), "w") as file:
        # With its bit reservoir, PyAV 19.2 fails to write stereo MP3 at this rate.
        options = {"reservoir": "0"} if codec == "libmp3lame" else {}
        stream = file.add_stream(codec, 48000 if codec == "libopus" else RATE, options, layout="stereo")
        frame = av.AudioFrame.from_ndarray(stereo, "fltp", "stereo")
        frame.sample_rate = RATE
        file.mux(stream.encode(frame) + stream.encode(None))


def ffmpeg_alone(path: Path) -> int:
    with av.open(str(path)) as file:
        return sum(1 for _ in file.decode(audio=0))


def to_blocks(path: Path) -> int:
    with open_recording(path) as recording:
        return sum(map(len, recording.blocks()))


def cpu_seconds_an_hour(read, path: Path) -> float:
    def once() -> float:
        began = time.process_time()
        read(path)
        return time.process_time() - began

    return min(once() for _ in range(3)) * 3600 / SECONDS


def main() -> None:
    mono = np.resize(load(EXAMPLE, RATE), SECONDS * RATE)
    stereo = np.stack([mono, 0.7 * mono + 0.3 * np.roll(mono, 40)])
    print("format  FFmpeg alone  to 16 kHz mono")
    with tempfile.TemporaryDirectory() as folder:
        for ending, codec in CODECS.items():
            write(path := Path(folder, f"a.{ending}"), codec, stereo)
            alone, whole = cpu_seconds_an_hour(ffmpeg_alone, path), cpu_seconds_an_hour(to_blocks, path)
            print(f"{ending:6}  {alone:12.1f}  {whole:14.1f}")


if __name__ == "__main__":
    main()
