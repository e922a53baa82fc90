import os
import shutil
import subprocess
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from earwitness.audio.metadata import read_metadata
from earwitness.errors import UsageError
from earwitness.io.clocks import clock_at, parse_frame_rate, timecode_at
from earwitness.settings import Settings
from earwitness.timeline import Slate, Timeline
from tests.takes import audiomoth, bext, chunk, ixml, wav

needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs FFmpeg")


def test_a_take_gives_its_clock_timecode_and_slate(tmp_path):
    found = read_metadata(wav(tmp_path / "a.wav", bext(36000 * 48000), ixml()))
    assert found.warnings == []
    assert found.fields == {
        "recorded_at": "2026-06-01T09:58:30",
        "clock_source": "BWF",
        "timecode": "10:00:00:00",
        "frame_rate": 25,
        "drop_frame": False,
        "slate": Slate(scene="12A", take="3", notes="plane & wind", tracks={1: "Boom", 2: "Zoë"}),
    }


def test_wavinfo_reads_the_same_take(tmp_path):
    path = wav(tmp_path / "a.wav", bext(36000 * 48000) + ixml(note="wind"))
    theirs, ours = pytest.importorskip("wavinfo").WavInfoReader(path), read_metadata(path).fields
    assert ours["recorded_at"] == f"{theirs.bext.originator_date}T{theirs.bext.originator_time}"
    assert (ours["slate"].scene, ours["slate"].take) == (theirs.ixml.scene, theirs.ixml.take)
    assert ours["slate"].tracks == {int(t.interleave_index): t.name for t in theirs.ixml.track_list}


@pytest.mark.parametrize(
    ("rate", "flag", "samples", "timecode", "fps"),
    [
        ("24000/1001", "NDF", 36000 * 48048, "10:00:00:00", 23.976),
        ("30000/1001", "NDF", 36000 * 48048, "10:00:00:00", 29.97),
        ("30000/1001", "DF", round(1078920 * 1601.6), "10:00:00;00", 29.97),
        ("25/1", "NDF", 36000 * 48000 + 1919, "10:00:00:00", 25),
        ("25/1", "NDF", 36000 * 48000 + 1920, "10:00:00:01", 25),
        ("30000/1001", "NDF", 1601, "00:00:00:01", 29.97),  # the frame begins at sample 1601.6
        ("30/1", "DF", 1800 * 1600, "00:01:00;02", 30),
        ("24/1", "NDF", 0, "00:00:00:00", 24),
    ],
)
def test_a_time_reference_counts_real_samples(tmp_path, rate, flag, samples, timecode, fps):
    fields = read_metadata(wav(tmp_path / "a.wav", bext(samples) + ixml(rate, flag))).fields
    assert (fields["timecode"], fields["frame_rate"]) == (timecode, fps)


def test_a_slate_in_the_bwf_description(tmp_path):
    lines = b"sSPEED=023.976-ND\r\nsTAKE=02\r\nsSCENE=7\r\nsTRK3=Boom\r\nsTRK5=Lav\r\nsNOTE=caf\xe9\r\n"
    fields = read_metadata(wav(tmp_path / "a.wav", bext(3600 * 48048, lines, b"2026:06:01"))).fields
    assert fields["slate"] == Slate(scene="7", take="02", notes="café", tracks={1: "Boom", 2: "Lav"})
    assert (fields["timecode"], fields["recorded_at"]) == ("01:00:00:00", "2026-06-01T09:58:30")


def test_a_missing_frame_rate_is_25_until_one_is_given(tmp_path):
    path = wav(tmp_path / "a.wav", bext(3600 * 48000 + 24000))
    assert "25 fps" in read_metadata(path).warnings[0]
    told = read_metadata(path, frame_rate="24")
    assert (told.fields["timecode"], told.warnings) == ("01:00:00:12", [])
    assert read_metadata(wav(path, bext(0))).fields["timecode"] is None


@pytest.mark.parametrize(
    ("note", "time", "source"),
    [
        (chunk(b"guan", b"GUANO|Version: 1.0\nTimestamp: 2026-06-01T23:59:00\n"), "", "GUANO"),
        (chunk(b"guan", b"GUANO|Version:1.0\nTimestamp:2026-06-01 23:59:00-5:00\n"), "-05:00", "GUANO"),
        (
            chunk(b"LIST", b"INFO" + chunk(b"ICMT", b"Recorded at 23:59:00 01/06/2026 (UTC)")),
            "+00:00",
            "Audio",
        ),
        (
            chunk(b"LIST", b"INFO" + chunk(b"ICMT", b"Recorded at 23:59:00 01/06/2026 (UTC-3:30)")),
            "-03:30",
            "A",
        ),
    ],
)
def test_a_recorders_note_outranks_the_name(tmp_path, note, time, source):
    fields = read_metadata(wav(tmp_path / "20200101_000000.wav", after=note)).fields
    assert fields["recorded_at"] == f"2026-06-01T23:59:00{time}"
    assert fields["clock_source"].startswith(source)


NAMES = {
    "2026-06-01T22:05:07": [
        *("SMA0001_20260601_220507", "S4A_0+1_20260601$220507", "20260601_220507_000", "20260601220507"),
        *("2026-06-01 22.05.07", "2026.06.01.22.05.07", "2026-06-01_22h05m07s", "20260601T220507_REC"),
        *(
            "2026-06-01_10-05-07_PM",
            "2026-06-01 10-05-07 pm",
            "2026-06-01 10.05.07 p.m.",
            "20260601_100507PM",
        ),
        *(
            "Memo 2026-06-01 at 10.05.07\u202fPM",
            "2026-06-01 a las 10.05.07 p. m.",
            "2026-06-01 오후 10.05.07",
        ),
        *("2026-06-01 um 22.05.07", "2026-06-01 22-05-07 PM", "20260601_220507_AM", "20260601_220507_AM03"),
        *("2026-06-01-birdnet-22:05:07", "Crow-87-2026-06-01-birdnet-RTSP_2-22_05_07", "2026-06-01/22-05-07"),
        *("20260601_220507-0001", "20260601_220507-0030", "20260601_220507-230000", "20260601_220507_-12.34"),
        *("20260601_220507_+12.3456", "20260601_220507_Zoo", "20123456_20260601_220507", "20260601_220507T"),
    ],
    "2026-06-01T00:05:07": ["2026-06-01_12-05-07_AM", "2026-06-01 at 12.05.07 a.m."],
    "2026-06-01T12:05:07": ["2026-06-01_12-05-07_PM", "20260601_120507_AM1", "20260601_120507_amp"],
    "2026-06-01T21:05:07": [
        "2026-06-01_9-05-07_PM",
        "2026-06-01_PM_09-05-07",
        "20260601_090507_123456_PM",
        "2026-06-01 at 9.05.07 PM (2)",
    ],
    "2026-06-01T22:05:07+00:00": [
        *("20260601T220507Z", "20260601_220507UTC-Meeting", "GMT20260601-220507_Recording", "6A1E0213"),
        *("2026-06-01/22/front/05.07", "2026-06-01 10.05.07 PM UTC"),
    ],
    "2026-06-01T22:05:07.123+00:00": [
        "PXL_20260601_220507123",
        "20260601T220507.123456Z",
        "2026-06-01T22-05-07-123Z",
    ],
    "2026-06-01T22:05:07-04:00": [
        *("a_20260601_220507-0400", "20260601T220507-0400_REC", "2026-06-01T22_05_07-04_00"),
        *(
            "2026-06-01 22.05.07 -0400",
            "2026-06-01 22.05.07 (GMT-4)",
            "2026-06-01T22:05:07-04",
            "2026-06-01_10-05-07_PM-0400",
        ),
    ],
    "2026-06-01T22:05:07+05:30": [
        "20260601_220507+0530",
        "2026-06-01T22-05-07+05-30",
        "20260601_220507_UTC+05:30",
    ],
    "2026-06-01T09:11:56.982+10:00": [
        "S20260601T091156.982648+1000_E20260601T101156.982648+1000_-27.1+153.0"
    ],
    None: [
        *("take", "20260601_0001", "260601_235900", "20261301_235900", "20260231_235900", "19700101_000012"),
        *("6a1e0213", "60000001", "DEADBEEF", "20260601/000001", "20260601_220507/001"),
    ],
}


@pytest.mark.parametrize(("name", "time"), [(name, time) for time in NAMES for name in NAMES[time]])
def test_a_time_in_the_name(name, time):
    assert read_metadata(f"{name}.wav").fields["recorded_at"] == time


def test_audiomoths_first_firmware_keeps_utc(tmp_path):
    fields = read_metadata(wav(tmp_path / "a.wav", audiomoth("23:59:00", zone=""))).fields
    assert fields["recorded_at"] == "2026-06-01T23:59:00+00:00"


def test_a_name_lends_its_offset_to_the_same_time_in_bwf(tmp_path):
    fields = read_metadata(wav(tmp_path / "20260601T095830+0200.wav", bext())).fields
    assert (fields["recorded_at"], fields["clock_source"]) == ("2026-06-01T09:58:30+02:00", "BWF")


@pytest.mark.parametrize(
    "flag",
    [
        *(
            {"recorded_at": "2026-06-01"},
            {"recorded_at": "last night"},
            {"frame_rate": "25df"},
            {"frame_rate": 0},
        ),
        *({"timezone": zone} for zone in ("Mars/Olympus", "", "../etc/passwd", "Europe")),
    ],
)
def test_a_flag_that_makes_no_sense(flag):
    with pytest.raises(UsageError):
        Settings.parse(**flag)


@pytest.mark.parametrize(
    ("tags", "time"),
    [
        ({}, "2026-06-01T22:00:03+00:00"),
        ({"com.android.version": "14"}, "2026-06-01T22:00:00+00:00"),
        ({"com.android.model": "Pixel 7"}, "2026-06-01T22:00:00+00:00"),
        (
            {"com.android.version": "14", "com.samsung.android.utc_offset": "+0900"},
            "2026-06-02T07:00:00+09:00",
        ),
        ({"com.apple.quicktime.creationdate": "2026-06-01T18:00:00-0400"}, "2026-06-01T18:00:00-04:00"),
        ({"firmware": "HD7.01.01.90.00"}, "2026-06-01T22:00:03"),
        ({"firmware": "H23.01.02.20.00"}, "2026-06-01T22:00:03+00:00"),
    ],
)
@needs_ffmpeg
def test_phones_and_cameras_give_the_start(tmp_path, tags, time):
    flags = ["-v", "error", "-f", "lavfi", "-i", "sine=d=3", "-movflags", "use_metadata_tags"]
    for key, value in {"creation_time": "2026-06-01T22:00:03Z", **tags}.items():
        flags += ["-metadata", f"{key}={value}"]
    subprocess.run(["ffmpeg", *flags, tmp_path / "a.mp4"], check=True)
    assert read_metadata(tmp_path / "a.mp4").fields["recorded_at"] == time


@needs_ffmpeg
def test_a_cameras_container(tmp_path):
    inputs = "-f lavfi -i color=s=16x16:r=30000/1001:d=0.2 -f lavfi -i sine=d=0.2 -c:v mpeg4"
    tags = "-timecode 23:59:59;28 -metadata creation_time=2026-06-01T21:59:00Z"
    subprocess.run(["ffmpeg", "-v", "error", *f"{inputs} {tags}".split(), tmp_path / "a.mov"], check=True)
    timeline = Timeline(source="a.mov", duration=1, **read_metadata(tmp_path / "a.mov").fields)
    assert (timeline.timecode, timeline.frame_rate) == ("23:59:59;28", 29.97)
    assert timecode_at(timeline, 0.1) == "00:00:00;01"
    assert clock_at(timeline, 60).isoformat() == "2026-06-01T22:00:00+00:00"


@needs_ffmpeg
def test_a_take_converted_to_flac_keeps_its_clock(tmp_path):
    take = wav(tmp_path / "a.wav", bext(36000 * 48000, b"sSPEED=025.000-ND\r\nsSCENE=7\r\n"))
    subprocess.run(["ffmpeg", "-v", "error", "-i", take, tmp_path / "a.flac"], check=True)
    # FFmpeg drops the time of day, so the time reference stands in for it.
    kept = read_metadata(take).fields | {"recorded_at": "2026-06-01T10:00:00"}
    assert read_metadata(tmp_path / "a.flac").fields == kept


def test_a_damaged_note_costs_only_itself(tmp_path):
    found = read_metadata(wav(tmp_path / "a.wav", bext() + chunk(b"iXML", b"<BWFXML><SCE")))
    assert found.fields["clock_source"] == "BWF"
    assert "iXML metadata is damaged" in found.warnings[0]


@settings(max_examples=150, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 1400), st.binary(min_size=1, max_size=4)), max_size=8))
def test_no_damage_raises(tmp_path_factory, faults):
    guano = chunk(b"guan", b"Timestamp: 2026-06-01T23:59:00+02:00")
    path = wav(tmp_path_factory.getbasetemp() / "damaged.wav", guano + ixml() + bext(48000, b"sTRK1=a"))
    content = bytearray(path.read_bytes())
    for offset, noise in faults:
        content[offset : offset + len(noise)] = noise
    path.write_bytes(content)
    assert Timeline(source="a", duration=1, **read_metadata(path).fields).model_dump_json()


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_left_to_the_decoder(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert not any(read_metadata(tmp_path / "pipe").fields.values())


@given(st.sampled_from(["23.976", "25", "29.97df", "29.97ndf", "59.94df"]), st.floats(0, 0.998))
def test_timecode_agrees_with_opentimelineio(name, share):
    """It starts a non-drop day again 86 s too soon, so the tests of markers cover midnight."""
    opentime = pytest.importorskip("opentimelineio").opentime
    rate = parse_frame_rate(name)
    frame = int(Fraction(share) * rate.frame("24:00:00:00"))
    theirs = opentime.to_timecode(
        opentime.RationalTime(frame, float(rate.exact)), float(rate.exact), rate.drop
    )
    assert (rate.timecode(frame), rate.frame(theirs)) == (theirs, frame)
