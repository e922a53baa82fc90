"""--transcribe beside faster-whisper alone, with its voice filter on and off: docs/results/speech.md.

Usage: python benchmarks/speech.py --prompts FOLDER [--data FOLDER] [--model base] [--split test]

FOLDER is where Debian's asterisk-core-sounds-en and asterisk-core-sounds-en-g722 were unpacked, or / if they
are installed. They hold real speech with its words. Needs the speech extra, jiwer and soundfile.
"""

import argparse
import gzip
import json
import os
import re
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import av
import jiwer
import numpy as np
import soundfile

from earwitness.audio.decode import load
from earwitness.audio.mixing import at_level, noise, trimmed
from earwitness.io.machine import data_folder
from earwitness.speech.whisper import model_folder
from earwitness.training.clips import read_clips, read_wild

RATE = 16000
VOICES = re.compile(
    r"speech|speak|sing|talk|voice|child|crowd|cheer|scream|shout|whisper|music|babbl|laugh|cry|yell|radio|\btv\b|man\b|people"
)
PEER = """
import json, sys, soundfile
from faster_whisper import WhisperModel
model = WhisperModel(sys.argv[1], "cpu", compute_type="int8", cpu_threads=1)
audio = soundfile.read(sys.argv[2], dtype="float32")[0]
segments, _ = model.transcribe(audio, vad_filter=sys.argv[3] == "on", word_timestamps=sys.argv[4] == "timed")
rows = [{"start": s.words[0].start if s.words else s.start, "text": s.text} for s in segments]
print(json.dumps({"transcript": rows}))
"""

Said = list[tuple[float, str]]


def prompts(root: Path, split: str) -> list[tuple[np.ndarray, str]]:
    """Sentences with no digits or symbols, which could be written in more than one way."""
    listed = gzip.decompress(
        (root / "usr/share/doc/asterisk-core-sounds-en/core-sounds-en.txt.gz").read_bytes()
    )
    found = []
    for name, text in re.findall(r"(?m)^([\w-]+): ([A-Za-z ,.'?]+)$", listed.decode()):
        path = root / f"usr/share/asterisk/sounds/en_US_f_Allison/{name}.g722"
        if (
            4 <= len(text.split()) <= 30
            and path.is_file()
            and (zlib.crc32(name.encode()) % 3 > 0) == (split == "test")
        ):
            with av.open(str(path), format="g722") as file:
                samples = np.concatenate([frame.to_ndarray()[0] for frame in file.decode()]) / 32768
            found.append((trimmed(samples.astype(np.float32)), text))
    return found


def without_voices(data: Path, split: str) -> Iterator[Path]:
    for wild in read_wild(data):
        if (
            wild.split == split
            and wild.captions
            and not VOICES.search(" ".join((*wild.labels, *wild.captions)).lower())
        ):
            yield wild.path
    for clip in read_clips(data):
        is_held_out = (clip.split == "test") == (split == "test")
        if (
            is_held_out
            and clip.labels
            and clip.set not in ("gtzan", "librispeech", "speechocean")
            and not VOICES.search(" ".join(clip.labels))
        ):
            yield clip.path


def reel(
    paths: list[Path], seconds: float, rng: np.random.Generator, level_db: float | None = None
) -> np.ndarray:
    pieces, length = [], 0
    while length < seconds * RATE:
        for place in rng.permutation(len(paths)):
            pieces.append(at_level(load(paths[place]), level_db or rng.uniform(-40, -22)))
            if (length := length + len(pieces[-1])) >= seconds * RATE:
                break
    return np.concatenate(pieces)[: round(seconds * RATE)]


def with_speech(
    bed: np.ndarray, spoken: list[tuple[np.ndarray, str]], share: float, under: bool, rng: np.random.Generator
) -> tuple[np.ndarray, Said]:
    """Speech for this `share` of the time: 0 to 10 dB over the bed if it lies `under` it, or else in its
    pauses.
    """
    scene, said, at = bed.copy(), [], 2 * RATE
    for place in np.concatenate([rng.permutation(len(spoken)) for _ in range(9)]):
        voice, text = spoken[place]
        if at + len(voice) > len(scene):
            break
        there = slice(at, at + len(voice))
        level = (
            bed[there].std() * 10 ** (rng.uniform(0, 10) / 20)
            if under
            else 10 ** (rng.uniform(-38, -20) / 20)
        )
        scene[there] = scene[there] * under + voice * (level / voice.std())
        said.append((at / RATE, text))
        at += round(len(voice) * (1 + (1 / share - 1) * rng.uniform(0.4, 1.6)))
    return scene / max(1, np.abs(scene).max()), said


def heard(system: str, model: str, audio: Path, timed: bool) -> tuple[Said, float]:
    """Each utterance's start and text, and the whole command's CPU seconds, on one thread."""
    command = [
        "-m",
        "earwitness",
        "describe",
        audio,
        "--transcribe",
        "--speech-model",
        model,
        "-f",
        "json",
        "-j",
        "1",
    ]
    if system != "earwitness":
        command = ["-c", PEER, model_folder(model), audio, system.split()[-1], "timed" if timed else ""]
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            [sys.executable, *command], stdout=output, env=os.environ | {"OMP_NUM_THREADS": "1"}
        )
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0, system
        output.seek(0)
        return [
            (row["start"], row["text"]) for row in json.load(output)["transcript"]
        ], usage.ru_utime + usage.ru_stime


def words(said: Said) -> str:
    return " ".join(re.findall(r"[\w']+", " ".join(text for _, text in said).lower()))


def scored(said: Said, found: Said) -> str:
    if not said:
        return f"{len(words(found).split())} | | |"
    errors, total = jiwer.process_words(words(said), words(found)), len(words(said).split())
    starts = np.array([np.inf, *(start for start, _ in found)])
    onset = np.median([np.abs(starts - start).min() for start, _ in said])
    return f"{errors.insertions} | {errors.wer:.1%} of {total} | {errors.deletions} | {onset:.2f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prompts", type=Path, required=True)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--model", default="base")
    parser.add_argument("--split", choices=("tune", "test"), default="test")
    parser.add_argument("--systems", nargs="+", default=["earwitness", "filter on", "filter off"])
    parser.add_argument("--scenes", nargs="+", help="Some of: sounds music noise none hour")
    parser.add_argument("--scale", type=float, default=1, help="Of the scenes' lengths.")
    arguments = parser.parse_args()
    data, split = data_folder(arguments.data), arguments.split
    spoken, quiet = prompts(arguments.prompts, split), list(without_voices(data, split))
    music = [
        c.path
        for c in read_clips(data)
        if re.search(r"gtzan.*(classical|jazz)", c.source) and (c.split == "test") == (split == "test")
    ]
    scenes = {
        "sounds": lambda s, rng: with_speech(reel(quiet, 300 * s, rng), spoken, 0.35, False, rng),
        "music": lambda s, rng: with_speech(reel(music, 300 * s, rng, -28), spoken, 0.35, True, rng),
        "noise": lambda s, rng: with_speech(
            reel(quiet, 300 * s, rng, -28) + noise(round(300 * s * RATE), -34, rng), spoken, 0.35, True, rng
        ),
        "none": lambda s, rng: (reel(quiet, 1800 * s, rng), []),
        "hour": lambda s, rng: with_speech(reel(quiet, 3600 * s, rng), spoken, 0.1, False, rng),
    }
    print(f"{len(spoken)} sentences, {len(quiet)} clips without voices, {len(music)} of music")
    print("| Scene | System | Invented words | Word error rate | Missed words | Median onset error | CPU |")
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.scenes or scenes:
            samples, said = scenes[name](arguments.scale, np.random.default_rng(zlib.crc32(name.encode())))
            soundfile.write(audio := Path(folder, f"{name}.flac"), samples.clip(-1, 1), RATE)
            for system in arguments.systems:
                # The peer is quickest without word times, and they matter only to the onsets.
                found, seconds = heard(system, arguments.model, audio, timed=name not in ("none", "hour"))
                print(f"| {name} | {system} | {scored(said, found)} | {seconds:.0f} s |", flush=True)


if __name__ == "__main__":
    main()
