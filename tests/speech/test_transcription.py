"""The transcribe stage, with tones for words: a detector and a Whisper that hear only their pitch."""

import io
import json
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

import earwitness
from earwitness import pipeline
from earwitness.detection.frames import Frames
from earwitness.detection.segment import runs
from earwitness.driver import work
from earwitness.ontology.classes import known_classes
from earwitness.store.store import LEDGER_NAME
from earwitness.timeline import Word
from tests.commands import describe, run

whisper = pytest.importorskip("earwitness.speech.whisper", reason="needs the [speech] extra")

RATE, STEP = 16000, 1280
WORDS = {"alpha": 500, "bravo": 1000, "charlie": 1500}
SPEAKERS = {
    "speech": list(WORDS),
    "man speaking": ["alpha", "bravo"],
    "woman speaking": ["charlie"],
    "dog": ["woof"],
}
HERTZ = WORDS | {"woof": 3000}


def sounding(samples, step):
    spectra = np.abs(np.fft.rfft(np.pad(samples, (0, -len(samples) % step)).reshape(-1, step)))
    return {word: spectra[:, hertz * step // RATE] > step / 200 for word, hertz in HERTZ.items()}


class Detector:
    name, sample_rate, passes = "tones", RATE, 0

    def __init__(self):
        self.classes = [sound for sound in known_classes() if sound.label in SPEAKERS]

    def detect(self, blocks, *, start=0.0, live=False):
        Detector.passes += 1
        held = np.empty(0, np.float32)
        for block in [*blocks, None] if not live else blocks:
            held = held if block is None else np.concatenate([held, block])
            while len(held) >= 25 * STEP or (block is None and len(held)):
                own, held = held[: 25 * STEP], held[25 * STEP :]
                heard = sounding(own, STEP)
                scores = np.stack([np.any([heard[w] for w in SPEAKERS[s.label]], 0) for s in self.classes], 1)
                yield Frames(
                    start, start := start + len(own) / RATE, STEP / RATE, scores.astype("f4"), scores.any(1)
                )


class Whisper:
    name, windows = "tones", ()

    def __init__(self, *_):
        pass

    def has_voice(self, samples):
        return True

    def sentences(self, samples, language):
        Whisper.windows = (*Whisper.windows, len(samples) / RATE)
        found = [
            (first, last, word) for word, mask in sounding(samples, 320).items() for first, last in runs(mask)
        ]
        words = [
            Word(start=first / 50, end=last / 50, text=word)
            for first, last, word in sorted(found)
            if last - first > 3
        ]
        return [whisper.Sentence(words, "en", 0.9)] if words else [], language


@pytest.fixture(autouse=True, scope="module")
def tones():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pipeline, "load_detector", lambda *_: Detector())
        patch.setattr(whisper, "Whisper", Whisper)
        work._driver.cache_clear()
        yield
    work._driver.cache_clear()


@pytest.fixture
def scene(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    soundfile.write("a.wav", spoken([("alpha", 2), ("woof", 10), ("charlie", 50)], 60), RATE)


def spoken(words, seconds):
    samples = np.zeros(round(seconds * RATE), np.float32)
    for word, start in words:
        samples[round(start * RATE) :][:6400] += np.sin(np.arange(6400) * 2 * np.pi * HERTZ[word] / RATE) / 4
    return samples


def said(timeline):
    return [
        (word.text, round(word.end - 0.4, 1)) for utterance in timeline.transcript for word in utterance.words
    ]


class Pipe(io.BytesIO):
    def seekable(self):
        return False


@settings(max_examples=15)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(list(WORDS)),
            st.sampled_from([0.8, 0.8, 0.8, 2.4, 20]),
            st.sampled_from([1, 1, 50]),
        ),
        min_size=1,
        max_size=4,
    )
)
def test_every_word_comes_once_at_its_time_from_a_file_or_a_pipe(runs_of_words):
    words, now = [], 0.0
    for word, pause, count in runs_of_words:
        words += [(word, round(now + pause + 0.8 * number, 1)) for number in range(count)]
        now = words[-1][1]
    samples, Whisper.windows = spoken(words, now + 0.6), ()
    soundfile.write(file := io.BytesIO(), samples, RATE, format="WAV")
    assert said(earwitness.describe(samples, sample_rate=RATE, transcribe=True)) == words
    assert max(Whisper.windows) <= 30
    assert said(earwitness.describe(Pipe(file.getvalue()), transcribe=True)) == words


def test_whisper_hears_only_the_speech_and_only_when_asked(scene):
    Whisper.windows = ()
    assert earwitness.describe("a.wav").transcript == []
    assert said(earwitness.describe("a.wav", transcribe=True)) == [("alpha", 2), ("charlie", 50)]
    assert len(Whisper.windows) == 1 and Whisper.windows[0] < 5
    assert said(earwitness.describe("a.wav", transcribe=True, start=30)) == [("charlie", 50)]


def test_a_stretch_that_whisper_skips_among_others_is_given_to_it_alone(monkeypatch):
    hear = Whisper.sentences

    def lazily(*arguments):
        [sentence], language = hear(*arguments)
        return [sentence._replace(words=sentence.words[:3])], language

    monkeypatch.setattr(Whisper, "sentences", lazily)
    words = [("alpha", round(start + 0.8 * number, 1)) for start in (2, 20) for number in range(3)]
    assert said(earwitness.describe(spoken(words, 25), sample_rate=RATE, transcribe=True)) == words


def test_words_are_added_to_an_archive_without_detecting_again_and_go_without_the_flag(scene):
    describe("a.wav", "-o", "out", "-f", "json")
    passes, Whisper.windows = Detector.passes, ()
    for flags in ([], ["--tag", 0]):
        assert describe("a.wav", "-o", "out", "-f", "json", "--transcribe", *flags).returncode == 0
    assert (Detector.passes, len(Whisper.windows)) == (passes, 1)
    assert said(earwitness.load("out/a.wav.json")) == [("alpha", 2), ("charlie", 50)]
    describe("a.wav", "-o", "out", "-f", "json")
    assert b"alpha" not in Path("out", LEDGER_NAME).read_bytes()


@pytest.mark.parametrize(
    ("flags", "left"),
    [
        (["--ignore", "speech"], []),
        (["--only", "dog"], []),
        (["--ignore", "man speaking"], ["charlie"]),
        (["--only", "speech"], ["alpha", "charlie"]),
    ],
)
def test_no_word_that_a_filter_leaves_out_is_written_or_stored(scene, flags, left):
    describe("a.wav", "-o", "out", "-f", "json,srt,text", "--transcribe", *flags)
    stored = b"".join(path.read_bytes() for path in Path("out").iterdir())
    assert [word for word in WORDS if word.encode() in stored] == left
    Path("all.json").write_text(describe("a.wav", "--transcribe", "-f", "json").stdout)
    assert [word for word in WORDS if word in describe("all.json", "-f", "json", *flags).stdout] == left


def test_each_microphone_is_transcribed_and_what_several_heard_is_written_once():
    shared = ("alpha", 1)
    take = np.stack(
        [spoken([shared, ("bravo", 8)], 12), spoken([shared, ("charlie", 8)], 12) / 2, spoken([], 12)]
    )
    timeline = earwitness.describe(take, sample_rate=RATE, transcribe=True)
    assert sorted((each.text, each.channel) for each in timeline.transcript) == [
        ("alpha", 1),
        ("bravo", 1),
        ("charlie", 2),
    ]


def test_a_review_and_the_words_are_searched_together(scene):
    describe("a.wav", "-o", "out", "-f", "json")
    review = json.loads(Path("out/a.wav.json").read_text())
    review["events"][1]["confirmed"] = True
    Path("out/a.wav.json").write_text(json.dumps(review))
    describe("a.wav", "-o", "out", "-f", "json,srt", "--transcribe")
    assert "charlie" in Path("out/a.wav.srt").read_text()
    assert [round(match.start) for match in earwitness.find('"alpha" then dog', "out")] == [2]


def test_words_that_were_struck_out_or_deleted_do_not_come_back(scene):
    describe("a.wav", "-o", "out", "-f", "json,srt", "--transcribe")
    saved = json.loads(Path("out/a.wav.json").read_text())
    Path("out/a.wav.json").write_text(json.dumps(saved | {"transcript": []}))
    assert earwitness.find('"alpha"', "out") == []
    saved["events"][1]["confirmed"] = True
    Path("out/a.wav.json").write_text(json.dumps(saved))
    describe("a.wav", "-o", "out", "-f", "json,srt")
    assert "alpha" not in Path("out/a.wav.srt").read_text()
    describe("a.wav", "-o", "out", "-f", "json,srt", "--transcribe")
    for path in Path("out").glob("a.wav.*"):
        path.unlink()
    describe(Path("a.wav").rename("b.wav"), "-o", "out")
    assert b"alpha" not in Path("out", LEDGER_NAME).read_bytes()


def test_a_text_that_was_corrected_by_hand_is_the_one_in_the_subtitles(scene):
    saved = json.loads(describe("a.wav", "--transcribe", "-f", "json").stdout)
    saved["transcript"][0]["text"] = "Good evening."
    Path("a.json").write_text(json.dumps(saved))
    subtitles = describe("a.json", "-f", "srt").stdout
    assert "Good evening." in subtitles and "alpha" not in subtitles


def test_a_missing_extra_or_a_stray_flag_is_one_line_before_any_analysis(scene, monkeypatch):
    passes = Detector.passes
    assert "goes with --transcribe" in run("describe", "a.wav", "--language", "de").stderr
    monkeypatch.delitem(sys.modules, "earwitness.speech.whisper")
    monkeypatch.setitem(sys.modules, "faster_whisper", None)
    result = describe("a.wav", "--transcribe")
    assert (result.returncode, result.stderr.count("\n"), Detector.passes) == (1, 1, passes)
    assert "pip install '.[speech]'" in result.stderr
