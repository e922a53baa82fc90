import io
import json
import pickle
import shutil
import subprocess
import sys
from datetime import datetime, timedelta

import numpy as np
import pytest
import soundfile

import earwitness
from benchmarks.rendering import Placement, render
from earwitness.audio.decode import load
from earwitness.audio.mixing import looped, trimmed
from earwitness.captioning.relations import is_sequential
from earwitness.export import FORMATS
from earwitness.export import render as exported
from earwitness.io.machine import WEIGHTS
from earwitness.training.clips import read_clips

FADING_GUITAR = {"start": 11.5, "end": 13, "sensitivity": 0}


@pytest.fixture(scope="module")
def yard(example):
    return earwitness.describe(example)


@pytest.fixture(scope="module")
def held_out(data):
    clips = [clip for clip in read_clips(data) if clip.split == "test"]
    return lambda label: [trimmed(load(clip.path)) for clip in clips if clip.labels == (label,)]


def labels(timeline):
    return [event.label for event in timeline.events]


def test_the_example_is_told_in_order(yard):
    assert [(e.label, round(e.start)) for e in yard.events[:1]] == [("crow", 1)]
    assert {"guitar", "music"} & {e.label for e in yard.events if abs(e.start - 6) < 0.6}
    assert is_sequential(" ".join(caption.text for caption in yard.captions))
    for caption in yard.captions:
        assert caption.events
        assert all(yard.events[index].start < caption.end for index in caption.events)
        assert all({r.first, r.second} <= set(caption.events) for r in caption.relations)


def test_the_command_and_the_call_agree(cli, example, yard):
    assert json.loads(cli("describe", example, "--format", "json").stdout) == yard.model_dump()


def test_an_array_is_heard_like_its_file(example, yard):
    heard = earwitness.describe(load(example), sample_rate=16000)
    assert labels(heard) == labels(yard)
    assert [e.start for e in heard.events] == pytest.approx([e.start for e in yard.events], abs=0.2)
    with pytest.raises(earwitness.EarwitnessError, match="sample_rate"):
        earwitness.describe(np.zeros(100))


def test_only_and_ignore_cover_the_kinds_of_a_class(example, yard):
    assert set(labels(earwitness.describe(example, only="Bird"))) == {"crow"}
    assert labels(earwitness.describe(example, ignore=["animal"])) == [n for n in labels(yard) if n != "crow"]
    with pytest.raises(earwitness.EarwitnessError, match='did you mean "crow"'):
        earwitness.describe(example, only="crov")


def test_a_sound_that_is_told_as_a_broader_one_can_be_asked_for(example, tmp_path):
    detector = shutil.copytree(WEIGHTS, tmp_path / "detector")
    description = json.loads((detector / "detector.json").read_text())
    for entry in description["classes"]:
        entry["told"] &= entry["label"] != "drum"
    (detector / "detector.json").write_text(json.dumps(description))
    timeline = earwitness.describe(example, detector=str(detector), only="Drum")
    assert set(labels(timeline)) == {"music"}
    assert timeline.events[-1].end == pytest.approx(21, abs=0.6)
    assert ['"drum"' in warning and '"music"' in warning for warning in timeline.warnings] == [True]


def test_a_stretch_keeps_the_players_times(example):
    events = earwitness.describe(example, start=5, end=12).events
    assert events[0].start == pytest.approx(6, abs=0.6)
    assert all(event.start >= 5 and event.end <= 12 for event in events)


def test_candidates_show_what_fell_short(example):
    timeline = earwitness.describe(example, **FADING_GUITAR, candidates=True)
    assert set(labels(timeline)) <= {"unidentified sound"}
    assert "music" in [event.label for event in timeline.candidates]
    assert earwitness.describe(example, **FADING_GUITAR).candidates == []


def test_a_table_stands_in_for_audio(tmp_path):
    table = tmp_path / "events.tsv"
    table.write_text("filename\tonset\toffset\tevent_label\na.wav\t1\t2\tDOG\na.wav\t4\t9\tman_speaking\n")
    timeline = earwitness.describe(events=table)
    assert [(e.label, e.audioset_id) for e in timeline.events] == [
        ("dog", "/m/0bt9lr"),
        ("man speaking", "/m/05zppz"),
    ]
    assert [(caption.tag, caption.events) for caption in timeline.captions] == [(2, [0, 1])]


def test_describing_needs_nothing_of_the_extras(example):
    heavy = "{'torch', 'transformers', 'scipy', 'sklearn', 'onnx', 'ray', 'openai'}"
    program = (
        f"import sys, earwitness.cli; earwitness.describe(sys.argv[1]); print({heavy} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program, example], text=True) == "set()\n"


def test_scenes_of_unseen_sources_are_found_and_ordered(held_out):
    plan = [("dog", 2, 4), ("man speaking", 9, 4), ("toilet flush", 15, 2)]
    takes, rng = [held_out(label) for label, _, _ in plan], np.random.default_rng(1)
    right = 0
    for scene in range(16):
        placements = [
            Placement(label, own[scene % len(own)][: seconds * 16000], start)
            for (label, start, seconds), own in zip(plan, takes, strict=True)
        ]
        timeline = earwitness.describe(render(placements, 20, rng)[0], sample_rate=16000)
        onsets = {event.label: event.start for event in reversed(timeline.events)}
        text = " ".join(caption.text for caption in timeline.captions)
        found = all(abs(onsets.get(label, 99) - start) <= 0.6 for label, start, _ in plan)
        right += (
            found and 0 <= text.find("dog") < text.find("man") < text.find("toilet") and is_sequential(text)
        )
    assert right >= 8


def test_a_steady_siren_has_no_seam(held_out):
    """Of the takes that it is sure of; how many those are is the benchmark's question."""
    heard = [earwitness.describe(looped(take, 60 * 16000), sample_rate=16000) for take in held_out("siren")]
    sirens = [[event for event in timeline.events if event.label == "siren"] for timeline in heard]
    sure = [events for events in sirens if any(event.confidence > 0.6 for event in events)]
    assert len(sure) >= 2
    assert all([event.end - event.start > 54 for event in events] == [True] for events in sure)


def test_an_empty_timeline_says_why(example):
    assert "that you asked for" in earwitness.describe(example, only="siren").summary


def test_a_table_with_clock_times_is_refused_at_once(tmp_path):
    (tmp_path / "events.tsv").write_text("onset\toffset\tevent_label\n1700000000\t1700000005\tdog\n")
    with pytest.raises(earwitness.EarwitnessError, match=r"events\.tsv: it lasts over 1000 hours"):
        earwitness.describe(events=tmp_path / "events.tsv")


DOG = [{"label": "dog", "start": 1, "end": 90}]


@pytest.mark.parametrize("start", ["0:04", "4", "0:00:04.0", np.float32(4), timedelta(seconds=4)])
def test_a_time_is_a_number_a_clock_reading_or_a_timedelta(start):
    [dog] = earwitness.describe(events=DOG, start=start, end="1:02").events
    assert (dog.start, dog.end) == (4, 62)


def test_a_timeline_or_its_events_can_be_told_again(example, yard):
    assert earwitness.describe(events=yard.events).events == yard.events
    assert earwitness.describe(example, events=iter(yard.events)).captions == yard.captions
    assert set(labels(earwitness.describe(yard, only={"bird"}, ignore=None, tag=np.int64(2)))) == {"crow"}
    excerpt = yard.model_copy(update={"start": 14, "channels": [1]})
    retold = earwitness.describe(excerpt, only="drum")
    assert (retold.start, retold.channels) == (14, [1])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"source": [0.1, 0.2]}, "not float"),
        ({"source": ["a.wav"], "events": DOG}, "one recording"),
        ({"source": [np.zeros(9)], "sample_rate": 8000, "join": True}, "files and folders"),
        ({"source": ["a.wav", "b.wav"], "recorded_at": "2026-06-01T23:59"}, "start of one recording"),
        ({"colour": "red"}, "no keyword named"),
        ({"source": b"RIFF"}, "not bytes"),
        ({"source": io.StringIO("RIFF")}, "'rb'"),
        ({"source": "a\0.wav"}, "null character"),
        ({"source": np.array(["a.wav"]), "sample_rate": 16000}, "samples are floats"),
        ({"source": np.zeros(9), "sample_rate": "fast"}, "sample_rate: "),
        ({"events": ["a.tsv", "b.tsv"]}, "events.0: "),
        ({"events": [{"label": "dog", "start": 2, "end": 1}]}, "events.0: cannot run"),
        ({"events": DOG, "channel": 1}, "channel= needs audio"),
        ({"start": "soon"}, "not a time"),
        ({"end": [4]}, "not a time"),
        ({"start": float("inf")}, "start is from 0"),
        ({"sensitivity": "high"}, "sensitivity: "),
        ({"channel": "left"}, "channel is"),
        ({"only": [3]}, "only.0: "),
        ({"detector": None}, "detector: "),
        ({"sounds": ["a.sounds"]}, "sounds: "),
    ],
)
def test_a_wrong_argument_is_named(arguments, cause):
    with pytest.raises(earwitness.EarwitnessError, match=cause):
        earwitness.describe(**arguments)


def test_many_inputs_load_the_models_once(example, yard, tmp_path, monkeypatch):
    from earwitness import pipeline

    loads, real, errors = [], pipeline.load_detector, []
    monkeypatch.setattr(pipeline, "load_detector", lambda *given: loads.append(given) or real(*given))
    shutil.copy(example, tmp_path)
    sources = iter([example, tmp_path / "absent.wav", tmp_path])
    assert earwitness.describe(sources, on_error=errors.append) == [yard, yard]
    assert len(loads) == 1 and ["absent.wav" in str(error) for error in errors] == [True]
    with pytest.raises(earwitness.EarwitnessError, match="absent"):
        earwitness.describe([tmp_path / "absent.wav"])


def test_consecutive_files_are_joined_on_the_clock_given(tmp_path):
    for number in (1, 2):
        soundfile.write(tmp_path / f"part{number}.wav", np.zeros(16000), 16000)
    [joined] = earwitness.describe(tmp_path, join=True, recorded_at=datetime(2026, 6, 1, 23, 59), channel=[1])
    assert [(part.source, part.start) for part in joined.parts] == [("part1.wav", 0), ("part2.wav", 1)]
    assert (joined.recorded_at, joined.channels) == ("2026-06-01T23:59:00", [1])


def test_a_timeline_is_saved_in_the_format_of_its_ending_and_loads_again(yard, example, tmp_path):
    assert earwitness.load(yard.save(tmp_path / "a.json")) == yard == pickle.loads(pickle.dumps(yard))
    for format, ending in FORMATS.items():
        if format not in ("scores", "html", "eaf"):
            written = yard.save(tmp_path / f"b{ending}").read_bytes()
            assert written == exported(yard, format, audio=example, output=tmp_path / f"b{ending}").encode()
    assert "data:audio" in yard.save(tmp_path / "page", "html").read_text(encoding="utf-8")
    for wrong in (tmp_path / "a.docx", None):
        with pytest.raises(earwitness.EarwitnessError):
            yard.save(wrong)


def test_saving_follows_the_write_rule(yard, example, tmp_path):
    path = yard.save(yard.save(tmp_path / "a.csv"))
    path.write_text("mine")
    with pytest.raises(earwitness.EarwitnessError, match="edited; force=True"):
        yard.save(path)
    assert path.read_text() == "mine"
    assert yard.save(path, force=True).read_text() != "mine"
    copy = shutil.copy(example, tmp_path)
    with pytest.raises(earwitness.EarwitnessError, match="an input"):
        earwitness.describe(copy, events=DOG).save(copy, "csv", force=True)


def test_a_timeline_is_a_dataframe_and_shows_in_a_notebook():
    told = earwitness.describe(events=[{"label": "<b>", "start": 61, "end": 62}])
    assert "&lt;b&gt;" in told._repr_html_() and "<b><" not in told._repr_html_()
    pytest.importorskip("pandas")
    frame = told.model_copy(update={"recorded_at": "2026-06-01T23:59:00"}).to_dataframe()
    assert (frame.label[0], frame.start[0], str(frame.clock[0])) == ("<b>", 61, "2026-06-02 00:00:01")
    assert list(earwitness.describe(events=[]).to_dataframe().columns) == list(frame.columns)


@pytest.mark.parametrize(
    "call",
    [
        lambda: earwitness.find(None, "."),
        lambda: earwitness.find("dog", 3),
        lambda: earwitness.find("dog", [], min_confidence=50),
        lambda: earwitness.tally([], by="week"),
        lambda: earwitness.tally([], only=3),
        lambda: earwitness.load("a.wav"),
        lambda: earwitness.load("absent.json"),
    ],
)
def test_the_other_calls_raise_our_error(call):
    with pytest.raises(earwitness.EarwitnessError):
        call()
