import html
import shutil
import subprocess
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from earwitness.errors import EarwitnessError
from earwitness.export import render
from earwitness.timeline import UNIDENTIFIED, Event, Filter, Timeline

srt, webvtt = pytest.importorskip("srt"), pytest.importorskip("webvtt")

LABELS = ["dog", "rain", "door slam", "toothbrush", "man speaking", UNIDENTIFIED, "a & <b", "very long " * 12]
SPOKEN = [(1000, 3000, "Café?\n1984"), (4000, 6500, "<i>Tom & Jerry</i>")]
CLEAN = (
    "1\n00:00:01,000 --> 00:00:03,000\nCafé?\n1984\n\n2\n00:00:04,000 --> 00:00:06,500\n<i>Tom & Jerry</i>\n"
)
STYLED = """WEBVTT - reel 1

STYLE
::cue(#first) { color: red }

first
00:01.000 --> 00:03.000
Café?
1984

NOTE checked

00:04.000 --> 00:06.500 align:start
<v Ann><i>Tom &amp; Jerry</i>
"""


def heard(*events, duration=60):
    return Timeline(
        source="film.mp4",
        duration=duration,
        events=[Event(**dict(zip(("label", "start", "end", "confidence"), e, strict=False))) for e in events],
    )


def cues(timeline, format="srt", **options):
    """As independent readers find them."""
    text = render(timeline, format, **options)
    if format == "srt":
        return [
            (*(round(t.total_seconds() * 1000) for t in (c.start, c.end)), c.content.replace("\u2060", ""))
            for c in srt.parse(text)
        ]

    def time(stamp):
        return sum(
            part * unit for part, unit in zip(stamp.to_tuple(), (3600_000, 60_000, 1000, 1), strict=True)
        )

    return [
        (time(c.start_time), time(c.end_time), html.unescape(c.raw_text)) for c in webvtt.from_string(text)
    ]


def words(timeline, **options):
    return [text for _, _, text in cues(timeline, **options)]


def dialogue(path, spoken):
    def stamp(time):
        return f"00:{time // 60000:02}:{time // 1000 % 60:02},{time % 1000:03}"

    path.write_text(
        "".join(f"{n}\n{stamp(a)} --> {stamp(b)}\n{t}\n\n" for n, (a, b, t) in enumerate(spoken, 1))
    )
    return path


@given(
    st.lists(st.tuples(st.sampled_from(LABELS), st.floats(0, 60), st.floats(0, 20), st.floats(0.3, 1))),
    st.lists(
        st.tuples(st.integers(0, 4000), st.integers(300, 8000), st.integers(1, 45), st.booleans()),
        max_size=12,
    ),
)
def test_every_rule_holds(tmp_path_factory, sounds, turns):
    timeline = heard(
        *((label, start, min(start + length, 60), sure) for label, start, length, sure in sounds)
    )
    spoken, now = [], 0
    for pause, length, letters, twice in turns:
        spoken.append((now + pause, now := now + pause + length, "\n".join(["x" * letters] * (1 + twice))))
    path = dialogue(tmp_path_factory.getbasetemp() / "dialogue.srt", spoken) if spoken else None
    found = cues(timeline, subtitles=path)

    assert found == cues(timeline, "vtt", subtitles=path)
    assert all(before[1] <= after[0] for before, after in pairwise(found))
    assert [(a, b, text.partition("\n[")[0]) for a, b, text in found if text[0] == "x"] == spoken
    fit = [
        e for e in timeline.events if e.confidence >= 0.5 and e.label not in ("man speaking", UNIDENTIFIED)
    ]
    for start, end, text in (cue for cue in found if "[" in cue[2]):
        assert 1000 <= end - start <= 7000
        assert len(text.splitlines()) <= 2 and max(map(len, text.splitlines())) <= 42
        assert len(text) * 1000 <= 17 * (end - start)
        assert text[0] == "x" or 0 <= start < end <= 60_000
        for name in (line[1:4] for line in text.splitlines() if line[0] == "["):
            pause = 30 if name == "rai" else 4  # between the repeats of one bout
            own = [e for e in fit if e.label.replace("toothbrush", "som").startswith(name)]
            early = 5.5 if end > 59_900 else 3.01  # a last cue is brought forward to fit
            assert any(e.start - early <= start / 1000 <= max(e.end, e.start + 3) + pause for e in own)
    for label in {e.label for e in fit} - {"toothbrush"}:
        assert sum(f"[{label[:3]}" in text for _, _, text in found) <= sum(e.label == label for e in fit)
    if fit and not spoken:
        assert found


@given(st.lists(st.tuples(st.sampled_from(["dog", "cat", "door slam"]), st.floats(0, 2)), max_size=5))
def test_a_sound_with_room_is_cued_at_its_onset(sounds):
    events = [(label, 10 * n + shift, 10 * n + shift + 1) for n, (label, shift) in enumerate(sounds)]
    assert [start for start, _, _ in cues(heard(*events))] == [round(1000 * start) for _, start, _ in events]


def test_abrupt_repeated_and_lasting_sounds():
    barks = [("dog", start, start + 0.4) for start in (20, 21, 23, 25)]
    timeline = heard(("rain", 0, 30), ("dog", 10, 10.4), *barks, ("rain", 40, 60), ("My_kettle", 50, 51))
    assert words(timeline) == ["[rain falling]", "[dog barks]", "[dog barking]", "[My kettle]"]


def test_sounds_that_begin_together_share_a_cue():
    assert words(heard(("dog", 5, 5.5), ("door slam", 5.2, 5.5, 0.9))) == ["[dog barks]\n[door slams]"]


def test_what_is_left_out_until_a_person_says_otherwise():
    timeline = heard(
        ("man speaking", 1, 9), ("Conversation", 10, 19), (UNIDENTIFIED, 20, 22), ("cat", 30, 31, 0.3)
    )
    assert words(timeline) == []
    assert words(heard(("man speaking", 1, 9)).model_copy(update={"filter": Filter(only=["speech"])})) == [
        "[man speaking]"
    ]
    confirmed = timeline.events[-1].model_copy(update={"confirmed": True})
    assert words(timeline.model_copy(update={"events": [confirmed]})) == ["[cat meows]"]


def test_a_sound_during_dialogue_takes_a_pause_or_a_free_line(tmp_path):
    path = dialogue(tmp_path / "a.srt", [(0, 2000, "Hush."), (10_000, 15_000, "Who is there?")])
    timeline = heard(("dog", 1.6, 2), ("door slam", 11, 11.5))
    merged = cues(timeline, subtitles=path)
    assert merged[1:] == [(2084, 3584, "[dog barks]"), (10_000, 15_000, "Who is there?\n[door slams]")]
    assert cues(timeline, subtitles=dialogue(path, merged)) == merged


@pytest.mark.parametrize(
    "content",
    [
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")),
        *(CLEAN.replace("\n", ending).encode() for ending in ("\r\n", "\r", "\r\r\n", "\n\n")),
        f"\n\nReel 1\n\n{CLEAN}\n\n\x1a".encode(),
        CLEAN.replace(",", ".")
        .replace(" --> ", "-->")
        .replace("00:00:", "0:00:")
        .replace(".500", ".5")
        .encode(),
        CLEAN.replace("\n\n", "\n").rstrip().encode(),
        CLEAN.removeprefix("1\n").replace("\n2\n", "\n").encode(),
        STYLED.encode(),
    ],
)
def test_dialogue_as_it_is_really_saved(tmp_path, content):
    (tmp_path / "a.txt").write_bytes(content)
    assert cues(heard(), subtitles=tmp_path / "a.txt") == SPOKEN


def test_styles_and_positions_stay(tmp_path):
    (path := tmp_path / "a.vtt").write_text(STYLED, encoding="utf-8")
    kept = STYLED.replace("NOTE checked\n\n", "").replace("00:0", "00:00:0")
    assert render(heard(), "vtt", subtitles=path).strip() == kept.strip()
    dialogue(path, [(0, 1000, r'{\an8}<font color="red">1 < 2</font>')])
    assert render(heard(), "srt", subtitles=path) == path.read_text()
    assert render(heard(), "vtt", subtitles=path).endswith(" line:0\n1 &lt; 2\n\n")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no SRT or WebVTT cues"),
        ("[Script Info]\nTitle: a", "no SRT or WebVTT cues"),
        (CLEAN.replace("00:00:06,500", "00:00:06:12"), "line 7: not times"),
        (CLEAN.replace("06,500", "02,000"), "line 7: the cue ends before"),
        (CLEAN.replace("00:00:0", "10:00:0"), "times from 0:00"),
    ],
)
def test_dialogue_that_cannot_be_merged(tmp_path, content, cause):
    (tmp_path / "a.srt").write_text(content, encoding="utf-8")
    with pytest.raises(EarwitnessError, match=f"a.srt: .*{cause}"):
        render(heard(), "srt", subtitles=tmp_path / "a.srt")


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs FFmpeg")
def test_ffmpeg_reads_the_same_cues_from_both_formats(tmp_path):
    timeline = heard(("dog", 3.1, 3.5), ("rain", 8, 30))
    path = dialogue(tmp_path / "spoken.srt", [(1000, 3000, "Tom & Jerry")])
    (tmp_path / "a.vtt").write_text(render(timeline, "vtt", subtitles=path))
    command = ["ffmpeg", "-v", "error", "-i", tmp_path / "a.vtt", "-f", "srt", "-"]
    converted = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert converted.split() == render(timeline, "srt", subtitles=path).split()
