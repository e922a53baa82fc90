import html
import shutil
import subprocess
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from earwitness.errors import EarwitnessError
from earwitness.export import render
from earwitness.saved import read_timeline
from earwitness.timeline import UNIDENTIFIED, Event, Filter, Timeline, Utterance, Word

srt, webvtt = pytest.importorskip("srt"), pytest.importorskip("webvtt")

LABELS = ["dog", "rain", "door slam", "toothbrush", "man speaking", UNIDENTIFIED, "a & <b", "very long " * 12]
TOP = r"{\an8}"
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

    tops = [TOP * line.endswith(" line:0") for line in text.splitlines() if " --> " in line]
    return [
        (time(c.start_time), time(c.end_time), top + html.unescape(c.raw_text))
        for c, top in zip(webvtt.from_string(text), tops, strict=True)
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
    for at_top in (True, False):
        placed = [cue for cue in found if cue[2].startswith(TOP) == at_top]
        assert all(before[1] <= after[0] for before, after in pairwise(placed))
        assert spoken or not (at_top and placed)
    found = [(start, end, text.removeprefix(TOP)) for start, end, text in found]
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
        STYLED.replace("03.000\n", "03.000\n\n").encode(),
        STYLED.replace("Café?\n", "Café?\n\n").replace("NOTE checked\n\n", "").encode(),
        STYLED.replace("NOTE checked\n\n", "NOTE\nchecked\n\nsecond\n").replace("<i>", "<i.low>").encode(),
        f"WEBVTT\n\n{CLEAN}".replace(",", ".").replace("1984\n\n", "1984\n").encode(),
        CLEAN.replace("\n2\n", "\n").encode(),
        CLEAN.replace("\n2\n", "\n17\n").encode(),
        CLEAN.replace("00:00:04,000 --> 00:00:06,500", "00:00:06,500 --> 00:00:04,000").encode(),
    ],
)
def test_dialogue_as_it_is_really_saved(tmp_path, content):
    (tmp_path / "a.txt").write_bytes(content)
    assert cues(heard(), subtitles=tmp_path / "a.txt") == SPOKEN


def test_styles_and_positions_stay(tmp_path):
    (path := tmp_path / "a.vtt").write_text(STYLED, encoding="utf-8")
    kept = STYLED.replace("00:0", "00:00:0")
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


@pytest.mark.parametrize(
    ("encoding", "lines"),
    [
        ("cp1250", ["Słyszałeś to?", "Ktoś jest w ogrodzie."]),
        ("cp1251", ["Ты это слышал?", "Они идут."]),
        ("cp1252", ["café"]),
        ("cp1252", ["¿Dónde está el niño?", "It\u2019s here…"]),
        *(("cp1252", [line]) for line in ("Déjà vu", "È vero.", "Sì.", "Mañana.", "Noël à Paris", "Irmã")),
        *(("cp1252", [line]) for line in ("Très bien.", "Può darsi.", "Così è.", "naïve", "Søren!", "É.")),
        ("cp1250", ["Słyszałeś to?"]),
        ("cp1251", ["Они идут."]),
        ("shift_jis", ["アーティスト"]),
        ("cp1254", ["Bunu duydun mu?", "İşte geliyorlar, ağabey."]),
        ("gbk", ["你听到了吗", "他们来了。"]),
        ("shift_jis", ["聞こえた", "彼らが来る。"]),
        ("utf-16-le", ["Ты это слышал?"]),
    ],
)
def test_dialogue_in_a_code_page(tmp_path, encoding, lines):
    path = dialogue(tmp_path / "a.srt", [(n * 2000, n * 2000 + 1500, line) for n, line in enumerate(lines)])
    path.write_bytes(path.read_text().encode(encoding))
    warnings = []
    assert words(heard(), subtitles=path, warnings=warnings) == lines
    assert ["--encoding" in line for line in warnings] == [True] * (encoding != "utf-16-le")


@pytest.mark.parametrize("line", ["Hello", "café", "Irmã", "à"])
def test_one_cue_in_utf_8_is_not_taken_for_a_code_page(tmp_path, line):
    path, warnings = dialogue(tmp_path / "a.srt", [(0, 1500, line)]), []
    assert (words(heard(), subtitles=path, warnings=warnings), warnings) == ([line], [])


def test_a_corrected_transcript_without_spaces_is_cut_into_cues(tmp_path):
    text = "他们今天早上从很远的地方来到了这里。" * 4
    said = Utterance(start=0, end=20, text=text, language="zh", words=[Word(start=0, end=20, text="错")])
    (path := tmp_path / "a.json").write_text(
        render(Timeline(source="a", duration=20, transcript=[said]), "json"), encoding="utf-8"
    )
    lines = "\n".join(words(read_timeline(path))).split("\n")
    assert "".join(lines) == text
    assert max(map(len, lines)) <= 21


def test_a_named_encoding_is_followed(tmp_path):
    path = dialogue(tmp_path / "a.srt", [(0, 1000, "Déjà vu")])
    path.write_bytes(path.read_text().encode("cp850"))
    assert words(heard(), subtitles=path, encoding="cp850") == ["Déjà vu"]
    with pytest.raises(EarwitnessError, match=r"a\.srt: not text in utf-8"):
        words(heard(), subtitles=path, encoding="utf-8")


def test_a_film_given_as_dialogue_is_refused_unread(tmp_path):
    with (tmp_path / "film.mp4").open("wb") as film:
        film.truncate(17 << 20)
    with pytest.raises(EarwitnessError, match=r"film\.mp4: over the limit of 16 MB"):
        render(heard(), "srt", subtitles=tmp_path / "film.mp4")


def test_a_sound_gets_no_voice_or_italics_from_the_dialogue(tmp_path):
    (path := tmp_path / "a.vtt").write_text("WEBVTT\n\n00:00.000 --> 00:06.000\n<v Bob><i.low>1 < 2 > 0\n")
    timeline = heard(("dog", 1, 1.4))
    assert "<v Bob><i.low>1 < 2 > 0</i></v>\n[dog barks]\n" in render(timeline, "vtt", subtitles=path)
    assert words(timeline, subtitles=path) == ["<i>1 < 2 > 0</i>\n[dog barks]"]


def test_a_reversed_cue_keeps_its_words(tmp_path):
    path, warnings = dialogue(tmp_path / "a.srt", [(1000, 3000, "One"), (14_000, 2000, "Two")]), []
    assert cues(heard(), subtitles=path, warnings=warnings) == [(1000, 3000, "One"), (14_000, 16_000, "Two")]
    assert "a.srt: line 6: the cue ends before it begins" in warnings[0]


def test_dialogue_with_no_gaps_leaves_the_top_of_the_picture(tmp_path):
    spoken = [(start, start + 3000, "Two lines\nof talk") for start in range(0, 60_000, 3000)]
    path, warnings = dialogue(tmp_path / "a.srt", spoken), []
    found = cues(heard(("dog", 10, 10.4)), subtitles=path, warnings=warnings)
    assert (found, warnings) == (sorted([*spoken, (10_000, 11_500, f"{TOP}[dog barks]")]), [])

    crowded = heard(*((f"sound {number}", 10, 10.4) for number in range(9)))
    for format in ("srt", "vtt"):
        cued = render(crowded, format, subtitles=path, warnings=warnings).count("[sound")
    assert warnings == [f"film.mp4: the subtitles have no room for {9 - cued} sounds, the first at 0:10"]


@pytest.mark.parametrize(
    ("events", "kept"),
    [
        ([("music", 5, 20, 0.9), ("guitar", 6, 14, 0.7)], ["guitar"]),
        ([("crow", 1, 4, 0.8), ("animal", 3, 6, 0.9)], ["crow"]),
        ([("guitar", 6, 14, 0.9), ("piano", 6.5, 12, 0.6)], ["guitar"]),
        ([("alarm", 5, 15, 0.7), ("siren", 5.5, 15, 0.95)], ["siren"]),
        ([("music", 0, 50, 0.9), ("guitar", 30, 40, 0.8)], ["music", "guitar"]),
        ([("guitar", 6, 14, 1), ("piano", 9, 14, 1)], ["guitar", "piano"]),
        ([("wind", 0, 20, 0.6), ("gunshot", 10, 11, 0.7)], ["wind"]),
        ([("gunshot", 10, 11, 0.9)], ["gunshot"]),
    ],
)
def test_one_source_is_cued_once_and_an_alarming_one_only_when_sure(events, kept):
    alone = [words(heard(event))[0] for event in events if event[0] in kept]
    assert words(heard(*events)) == alone


def transcribed(text, *events, seconds_a_word=0.35, language="en"):
    """Each "|" is a silence of two seconds."""
    timed, now = [], 1.0
    for word in text.split():
        if word != "|":
            timed.append(Word(start=now, end=now + seconds_a_word, text=word))
        now += 2 if word == "|" else seconds_a_word
    transcript = [Utterance.of(timed, language)] if timed else []
    return heard(*events, duration=now + 5).model_copy(update={"transcript": transcript})


def test_a_transcript_is_cut_at_sentences_clauses_and_pauses():
    timeline = transcribed(
        "Did you hear that, Mr. Brown? I think that someone has come into the garden again,"
        " although we locked the gate before we went to bed. | Stay <here>",
        ("man speaking", 1, 14),
        ("dog", 10.7, 11),
    )
    assert words(timeline) == [
        "Did you hear that, Mr. Brown?",
        "I think that someone has\ncome into the garden again,",
        "although we locked the gate\nbefore we went to bed.",
        "[dog barks]",
        "Stay <here>",
    ]


def test_a_transcript_that_was_corrected_by_hand_is_followed():
    timeline = transcribed("Recognise speech.")
    corrected = timeline.transcript[0].model_copy(update={"text": "Wreck a nice beach."})
    assert words(timeline.model_copy(update={"transcript": [corrected]})) == ["Wreck a nice beach."]
    assert words(transcribed("你 听到 了 吗", language="zh")) == ["你听到了吗"]


@given(
    st.lists(st.sampled_from(["a", "and", "word", "yes,", "No.", "why?", "extraordinary", "|"]), max_size=80),
    st.floats(0.05, 1.5),
)
def test_cues_of_speech_keep_every_word_and_rule(said, seconds_a_word):
    timeline = transcribed(" ".join(said), seconds_a_word=seconds_a_word)
    found, timed = cues(timeline), [word for each in timeline.transcript for word in each.words]
    assert all(before[1] <= after[0] for before, after in pairwise(found))
    for start, end, text in found:
        own, timed = timed[: len(text.split())], timed[len(text.split()) :]
        assert text.split() == [word.text for word in own]
        assert start == round(1000 * own[0].start) < end <= start + 7000
        assert len(text.splitlines()) <= 2 and max(map(len, text.splitlines())) <= 42
        assert seconds_a_word < 1.1 or len(text) * 1000 <= 17 * (end - start)
    assert not timed


def test_speech_with_no_words_gets_one_line(tmp_path):
    timeline, warnings = heard(("speech", 1, 9), ("man speaking", 5, 13)), []
    render(timeline, "srt", subtitles=dialogue(tmp_path / "a.srt", SPOKEN), warnings=warnings)
    render(transcribed("Hello", ("speech", 1, 2)), "srt", warnings=warnings)
    assert warnings == []
    render(timeline, "srt", warnings=warnings)
    (line,) = warnings
    assert "12 seconds of speech" in line and "--transcribe" in line and "--subtitles" in line


def test_words_with_an_arrow_are_not_taken_for_times(tmp_path):
    path = dialogue(tmp_path / "a.srt", [(0, 1000, "10:30 --> home")])
    assert "10:30 --> home" in render(heard(), "srt", subtitles=path)
