"""Time zones, nights on which the clocks change, what --join takes to be in a row, and the clocks of cuts."""

import json
import shutil
import subprocess
from collections import Counter
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pytest
import soundfile
from hypothesis import assume, given
from hypothesis import strategies as st

import earwitness
from earwitness.audio.decode import load
from earwitness.audio.metadata import read_metadata
from earwitness.errors import EarwitnessError, UsageError
from earwitness.export import render
from earwitness.io.clocks import comes_twice, settle
from earwitness.settings import Settings
from earwitness.store.inputs import find_jobs
from earwitness.store.joining import join
from earwitness.timeline import Event, Slate
from tests.commands import run
from tests.search.timelines import saved, timeline
from tests.takes import audiomoth, bext, chunk, ixml, wav

BERLIN = "Europe/Berlin"
TEN = 36000 * 8000  # 10:00:00 as a time reference at 8 kHz
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def record(name, seconds, *notes):
    return wav(Path("in", f"{name}.wav"), b"".join(notes), seconds=seconds, rate=8000)


def hours(sources, **options):
    return [(count.period, count.recorded_seconds) for count in earwitness.tally(sources, **options)]


AUTUMN = [("2026-10-25T02:00:00+02:00", 10), ("2026-10-25T02:00:00+01:00", 4)]
SPRING = [("2026-03-29T01:00:00+01:00", 10), ("2026-03-29T03:00:00+02:00", 4)]


@pytest.mark.parametrize(
    ("first", "second", "zone", "expected"),
    [
        ("20261025T025950", "20261025T020001", BERLIN, AUTUMN),
        ("20261025T005950Z", "20261025T010001Z", BERLIN, AUTUMN),
        ("20260329T015950", "20260329T030001", BERLIN, SPRING),
        ("20260329T015950", "20260329T020001", BERLIN, SPRING),  # a recorder that changes late
    ],
)
def test_a_night_on_which_the_clocks_change(first, second, zone, expected):
    record(f"r_{first}", 11), record(f"r_{second}", 3)
    [joined] = earwitness.describe("in", join=True, timezone=zone)
    assert [(part.source, part.start) for part in joined.parts] == [
        (f"r_{first}.wav", 0),
        (f"r_{second}.wav", 11),
    ]
    assert joined.parts[1].recorded_at == expected[1][0].replace(":00+", ":01+")
    assert hours(joined) == hours("in", timezone=zone) == expected
    assert hours(earwitness.describe("in", timezone=zone)) == expected
    assert hours(earwitness.describe("in"), timezone=zone) == expected
    assert hours(earwitness.describe("in", join=True), timezone=zone) == expected
    assert hours(joined, by="day") == [(expected[0][0][:10], 14)]


def test_each_part_keeps_its_own_offset():
    record("r_20261025T025950+0200", 11), record("r_20261025T020001+0100", 3)
    [joined] = earwitness.describe("in", join=True)
    dog = earwitness.describe(joined, events=[Event(label="dog", start=12, end=13)])
    assert [count.period for count in earwitness.tally(dog) if count.label] == ["2026-10-25T02:00:00+01:00"]
    assert hours(dog) == AUTUMN
    assert earwitness.find("dog", dog)[0].clock == "2026-10-25T02:00:02+01:00"
    assert earwitness.find("dog", dog, timezone="utc")[0].clock == "2026-10-25T01:00:02+00:00"
    assert "2026-10-25T02:00:02.000+01:00" in render(dog, "csv")


def test_a_utc_recorder_is_counted_for_local_people():
    saved(Path("out"), ("dog", 1, 2), recorded_at="2026-06-01T18:29:30+00:00")
    assert "\n2026-06-01T18:00:00+00:00,dog" in run("tally", "out", "-f", "csv").stdout
    counts = json.loads(run("tally", "out", "--timezone", "Asia/Kolkata", "-f", "json").stdout)
    assert [(count["period"], count["events"]) for count in counts] == [
        ("2026-06-01T23:00:00+05:30", 1),
        ("2026-06-02T00:00:00+05:30", 0),
    ]
    assert "Europe/Berlin" in run("tally", "out", "--timezone", "berlin").stderr


def test_a_tally_names_the_zone_that_its_timelines_were_described_in():
    saved(Path("out"), recorded_at="2026-10-25T02:59:30+02:00", timezone=BERLIN)
    ended = run("tally", "out")
    assert (f"times in {BERLIN}" in ended.stdout, "02:00 UTC+01:00" in ended.stdout) == (True, True)
    assert not ended.stderr


def test_an_hour_that_nothing_settles_is_said_to_come_twice():
    described = earwitness.describe(record("20261025_023000", 1), timezone=ZoneInfo(BERLIN))
    assert described.recorded_at == "2026-10-25T02:30:00+02:00"
    assert "comes twice" in described.warnings[0]


@pytest.mark.parametrize("name", ["20260601_220000", "20260601T220000Z"])
def test_a_zone_does_not_make_a_copy_another_recording(name):
    Path("copy").mkdir()
    copy = shutil.copy(original := record(name, 1), "copy")
    both = [earwitness.describe(original), earwitness.describe(copy, timezone=BERLIN)]
    assert len(hours(both, by="file")) == 1


def test_the_users_start_moves_every_part():
    record("20260601_220000", 2), record("20260601_220100", 2)
    [joined] = earwitness.describe("in", join=True, recorded_at="1965-01-02 03:04+01:00")
    assert [part.recorded_at for part in joined.parts] == [
        "1965-01-02T03:04:00+01:00",
        "1965-01-02T03:05:00+01:00",
    ]
    assert joined.clock_source == "--recorded-at"
    corrected = joined.model_copy(update={"recorded_at": "2026-06-02T09:59:00"})
    assert hours(corrected) == [("2026-06-02T09:00:00", 2), ("2026-06-02T10:00:00", 2)]


CHANGES = [
    (BERLIN, datetime(2026, 10, 25, 1, tzinfo=UTC)),
    (BERLIN, datetime(2026, 3, 29, 1, tzinfo=UTC)),
    ("America/St_Johns", datetime(2026, 11, 1, 4, 30, tzinfo=UTC)),
    ("America/Santiago", datetime(2026, 4, 5, 3, tzinfo=UTC)),  # at midnight
    ("Australia/Lord_Howe", datetime(2026, 4, 4, 15, tzinfo=UTC)),  # by half an hour
]


@given(st.sampled_from(CHANGES), st.integers(0, 150), st.integers(1, 240))
def test_hours_agree_with_a_count_minute_by_minute(change, before, minutes):
    zone, began = change[0], change[1] - timedelta(minutes=before)
    moments = ((began + timedelta(minutes=n)).astimezone(ZoneInfo(zone)).isoformat() for n in range(minutes))
    expected = Counter(f"{moment[:13]}:00:00{moment[19:]}" for moment in moments)
    scene = timeline(("dog", 0, 60 * minutes), duration=60 * minutes, recorded_at=began.isoformat())
    counts = earwitness.tally(scene, timezone=zone)
    assert [(count.period, count.seconds / 60) for count in counts] == list(expected.items())


@given(st.sampled_from(CHANGES), st.lists(st.integers(200, 1500), min_size=25, max_size=25), st.randoms())
def test_a_recorders_files_settle_the_repeated_hour(change, lengths, random):
    zone, start, truth = change[0], change[1] - timedelta(seconds=3700), []
    for seconds in lengths:
        truth.append((start.astimezone(ZoneInfo(zone)), seconds))
        start += timedelta(seconds=seconds)
    random.shuffle(truth)
    files = [(start.replace(tzinfo=None, fold=0), seconds) for start, seconds in truth]
    clocks = sorted(clock for clock, _ in files)
    assume(all(b - a > timedelta(seconds=3) for a, b in pairwise(clocks)))
    expected = {n: start.isoformat() for n, (start, _) in enumerate(truth) if comes_twice(files[n][0], zone)}
    assert {n: start.isoformat() for n, start in settle(files, zone).items()} == expected


def take(reference, time="09:58:30", **fields):
    return bext(reference, time=time.encode(), **fields)


def guano(time, serial):
    return chunk(b"guan", f"Serial: {serial}\nTimestamp: 2026-06-01T{time}".encode())


# Each case lists its runs. A file is its name, its seconds, and its chunks.
RUNS = {
    "contiguous references": [
        [("c", 4, take(TEN)), ("b", 4, take(TEN + 32000)), ("a", 4, take(TEN + 64000))]
    ],
    "stamped on closing": [[("a", 9, take(TEN, "10:00:09")), ("b", 2, take(TEN + 72000, "10:00:11"))]],
    "references over midnight": [[("b", 4, take(86398 * 8000)), ("a", 4, take(16000))]],
    "references and no date": [[("x", 4, take(TEN, day=b"")), ("k", 4, take(TEN + 32000, day=b""))]],
    "tracks of a take": [[("T1_1", 15, take(TEN))], [("T1_2", 5, take(TEN))]],
    "tracks and no date": [[("T1_1", 4, take(TEN, day=b""))], [("T1_2", 4, take(TEN, day=b""))]],
    "tracks and no reference": [[("T1_Boom", 9, take(0))], [("T1_Lav", 5, take(0))]],
    "tracks of two takes": [
        [(f"T1_{n}", 4, take(TEN)), (f"T2_{n}", 4, take(TEN + 480000, "09:59:30"))] for n in (1, 2)
    ],
    "tracks by name": [[(f"ZOOM0001_Tr{n}", 2), (f"ZOOM0002_Tr{n}", 2)] for n in (1, 2)],
    "one stamp for all": [[("GH010123", 4, take(0)), ("GH020123", 4, take(0)), ("GH030123", 1, take(0))]],
    "two AudioMoths": [
        [("20260601_220000", 2, audiomoth("22:00:00")), ("20260601_220004", 2, audiomoth("22:00:04"))],
        [("20260601_220002", 2, audiomoth("22:00:02", serial="24F3190361DA0000"))],
    ],
    "two GUANO serials": [[("a", 2, guano("22:00:00", 1))], [("b", 2, guano("22:00:02", 2))]],
    "two BWF recorders": [
        [("a", 2, take(0, originator=b"F8"))],
        [("b", 2, take(0, "09:58:32", originator=b"833"))],
    ],
    "sites after the time": [[("20260601_220000_mic1", 2)], [("20260601_220002_mic2", 2)]],
    "counters after the time": [
        [("20260601_220000_001", 2), ("20260601_220002_part2", 2), ("20260601_220004T", 2)]
    ],
    "Frigate": [
        [("2026-06-01/17/door/59.58", 2), ("2026-06-01/18/door/00.00", 2)],
        [("2026-06-01/18/yard/00.02", 2)],
    ],
    "numbered sites": [[("20260601/01/20260601_220000", 2)], [("20260601/02/20260601_220002", 2)]],
    "days and no times": [[("20260601/REC1", 1)], [("20260602/REC1", 1)]],
    "a missing number": [[("REC1", 1), ("REC2", 1)], [("REC4", 1)]],
    "numbered titles": [[("01 intro", 1), ("02 talk", 1), ("03 part 2", 1)], [("05 end", 1)]],
    "lettered sides": [[("tape1 side A", 1), ("tape1 side B", 1)], [("tape1 side D", 1)]],
    "seconds in the name": [[("rec_0", 20), ("rec_20", 20)], [("rec_60", 20)]],
    "other names": [[("REC1", 1)], [("ZOOM2", 1)]],
    "a continued take": [[("ZOOM0001", 2), ("ZOOM0001-0001", 2), ("ZOOM0001-0002", 1)]],
}


@pytest.mark.parametrize("case", RUNS)
def test_only_what_one_recorder_wrote_in_a_row_is_joined(case):
    expected = [[record(*file) for file in files] for files in RUNS[case]]
    assert sorted(job.files for job in join(find_jobs([Path("in")], []), [], Settings())) == sorted(expected)


def test_parts_with_one_stamp_follow_their_time_references():
    record("a", 4, take(TEN)), record("b", 4, take(TEN + 32000)), record("d", 4, take(TEN + 96000))
    [joined] = earwitness.describe("in", join=True)
    assert [(part.start, part.recorded_at[11:], part.timecode) for part in joined.parts] == [
        (0, "09:58:30", "10:00:00:00"),
        (4, "09:58:34", "10:00:04:00"),
        (12, "09:58:42", "10:00:12:00"),
    ]


def test_takes_in_record_run_keep_their_clocks_and_their_timecodes():
    record("a", 4, take(TEN)), record("b", 4, take(TEN + 32000, "09:59:30"))
    [joined] = earwitness.describe("in", join=True)
    dog = earwitness.describe(joined, events=[Event(label="dog", start=61, end=62)])
    assert "2026-06-01T09:59:31.000,2026-06-01T09:59:32.000,10:00:05:00" in render(dog, "csv")


def test_no_time_is_invented_after_a_missing_file():
    record("REC1", 1), record("REC3", 1)
    with pytest.raises(UsageError, match=r"REC3\.wav does not follow"):
        earwitness.describe("in", join=True, recorded_at="2026-06-01T22:00")


@pytest.mark.parametrize(("rate", "kind"), [("29.97df", "DROP"), ("29.97ndf", "NON-DROP")])
def test_drop_frame_needs_no_timecode(rate, kind):
    described = earwitness.describe(record("a", 1), frame_rate=rate)
    for made in (described, earwitness.describe(timeline(), frame_rate=rate)):
        assert f"FCM: {kind} FRAME" in render(earwitness.load(made.save("a.json", force=True)), "edl")


def cut_of(source, zone=None, **options):
    """The cut of a dog from 15 to 16 s."""
    described = earwitness.describe(source, **options)
    dog = earwitness.describe(described, events=[Event(label="dog", start=15, end=16)])
    earwitness.find("dog", dog, cut="cuts", timezone=zone)
    [cut] = Path("cuts").glob("*.wav")
    return cut


@pytest.mark.parametrize(
    ("name", "zone", "stem", "clock"),
    [
        ("SM_20260601_235950", None, "SM_20260602_000004", "2026-06-02T00:00:04.500"),
        ("20260601T235950Z_x", BERLIN, "x_20260602_020004+0200", "2026-06-02T02:00:04.500+02:00"),
        ("a 2026-06-01 at 11.59.50 PM-0400", None, "a_20260602_000004-0400", "2026-06-02T00:00:04.500-04:00"),
    ],
)
def test_a_cut_carries_its_own_clock(name, zone, stem, clock):
    cut = cut_of(record(name, 17), zone)
    assert cut.name == f"{stem}_0h00m15.0s_dog.wav"
    described = earwitness.describe(cut)
    assert (described.recorded_at, described.timecode, described.warnings) == (clock, None, [])
    # The name alone is enough, as after a conversion that drops the chunks.
    assert read_metadata(cut.name).fields["recorded_at"] == clock.replace(".500", "")


@pytest.mark.parametrize(
    ("rate", "flag", "reference", "timecode"),
    [("25/1", "NDF", TEN + 7, "10:00:14:12"), ("30000/1001", "DF", 86390 * 8000, "00:00:04;17")],
)
def test_a_takes_cut_has_its_timecode_and_only_its_channel(rate, flag, reference, timecode):
    source = record("a", 17, take(reference), ixml(rate, flag))
    cut = cut_of(source, channel=2)
    described = earwitness.describe(cut)
    assert (described.recorded_at, described.timecode) == ("2026-06-01T09:58:44.500", timecode)
    assert described.slate == Slate(scene="12A", take="3", tracks={1: "Zoë"})
    assert np.array_equal(soundfile.read(cut)[0], soundfile.read(source)[0][116000:132000, 1])
    theirs = pytest.importorskip("wavinfo").WavInfoReader(cut)
    assert (theirs.bext.originator_time, theirs.ixml.scene) == ("09:58:44", "12A")
    assert flag == "DF" or theirs.bext.time_reference == reference + 116000


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs FFmpeg")
@pytest.mark.parametrize("codec", ["ac3", "dca", "eac3"])
def test_a_bitstream_in_a_wav_has_right_times_or_is_refused(codec):
    beep = "-f lavfi -i sine=d=1:r=48000 -af adelay=4000,apad=whole_dur=6 -ac 2"
    for command in (f"{beep} -c:a {codec} -strict -2 -f spdif raw", "-f s16le -ar 48000 -ac 2 -i raw a.wav"):
        subprocess.run(["ffmpeg", "-v", "error", *command.split()], check=True)
    if codec == "eac3":
        with pytest.raises(EarwitnessError, match="E-AC-3"):
            load("a.wav")
    else:
        loud = np.flatnonzero(np.abs(load("a.wav", start=3)) > 0.03) / 16000
        assert (loud[0], loud[-1]) == pytest.approx((1, 2), abs=0.05)
