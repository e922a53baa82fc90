import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from earwitness.errors import EarwitnessError
from earwitness.export import FORMATS, render
from earwitness.formats import write_tables as tables
from earwitness.formats.event_tables import read_event_table, read_events
from earwitness.io.names import match_recordings
from earwitness.ontology.audioset import audioset_classes
from earwitness.ontology.selection import as_known
from earwitness.timeline import Event, Part, Subactivity, Timeline

RAVEN = "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)"
BIRDNET = f"{RAVEN}\tLow Freq (Hz)\tHigh Freq (Hz)"
BIRDNET += "\tCommon Name\tSpecies Code\tConfidence\tBegin Path\tFile Offset (s)\n"
DOG = [(2, 6, "dog")]
ROBIN = [(3, 6, "European Robin")]


def events_of(tmp_path, content, **options):
    path = tmp_path / "events.txt"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_events(path, **options)


def spans(recordings):
    return {name: [(e.start, e.end, e.label) for e in events] for name, events in recordings.items()}


TABLES = {
    "raven: two views": (
        f"{RAVEN}\tAnnotation\n1\tWaveform 1\t1\t2\t6\tdog\n1\tSpectrogram 1\t1\t2\t6\tdog\n",
        {"": DOG},
    ),
    "raven: two selections of one span": (
        f"{RAVEN}\tAnnotation\n1\tSpectrogram 1\t1\t2\t6\tdog\n2\tSpectrogram 1\t1\t2\t6\tcat\n",
        {"": [*DOG, (2, 6, "cat")]},
    ),
    "raven: a file sequence": (
        f"{RAVEN}\tBegin File\tFile Offset (s)\tSpecies\n1\tSpectrogram 1\t1\t2\t6\ta.wav\t2\tdog\n"
        "2\tSpectrogram 1\t1\t22\t26\tb.wav\t2\tdog\n",
        {"a.wav": DOG, "b.wav": DOG},
    ),
    "raven: namesakes in two folders": (
        f"{RAVEN}\tBegin File\tBegin Path\tFile Offset (s)\tSpecies\n"
        "1\tSpectrogram 1\t1\t2\t6\tZ.WAV\tC:\\mon\\Z.WAV\t2\tdog\n"
        "2\tSpectrogram 1\t1\t22\t26\tZ.WAV\tC:\\tue\\Z.WAV\t2\tdog\n",
        {"C:\\mon\\Z.WAV": DOG, "C:\\tue\\Z.WAV": DOG},
    ),
    "raven: the user's own column": (
        f"{RAVEN}\tDelta Time (s)\tCall type\n1\tSpectrogram 1\t1\t2\t6\t4\tdog\n"
        "2\tSpectrogram 1\t1\t7\t8\t1\t\n",
        {"": DOG},
    ),
    "raven: the user's own columns": (f"{RAVEN}\tCall type\tOverlap\n1\tS\t1\t2\t6\tdog\tno\n", {"": DOG}),
    "raven: decimal commas": (f"{RAVEN}\tSpecies\n1\tSpectrogram 1\t1\t2,000\t6,000\tdog\n", {"": DOG}),
    "raven: a row of units": (
        f"{RAVEN}\tLow Freq (Hz)\tSpecies\n\t\t\ts\ts\tHz\t\n1\tSpectrogram 1\t1\t2\t6\t0\tdog\n",
        {"": DOG},
    ),
    "raven: the user's own column of files": (
        f"{RAVEN}\tTake\tSpecies\n1\tS\t1\t2\t6\ta.wav\tdog\n1\tS\t1\t2\t6\tb.wav\tdog\n",
        {"a.wav": DOG, "b.wav": DOG},
    ),
    "raven: no selections": (RAVEN + "\n", {}),
    "birdnet: selection table": (
        BIRDNET + "1\tSpectrogram 1\t1\t3\t6\t0\t15000\tEuropean Robin\teurrob1\t0.9\t/x/a.wav\t3\n"
        "2\tSpectrogram 1\t1\t60\t63\t0\t15000\tnocall\tnocall\t1.0\t/x/b.wav\t0\n",
        {"/x/a.wav": ROBIN, "/x/b.wav": []},
    ),
    "birdnet: csv": (
        "Start (s),End (s),Scientific name,Common name,Confidence,File\n"
        "3.0,6.0,Erithacus rubecula,European Robin,0.9000,a.wav\n",
        {"a.wav": ROBIN},
    ),
    "birdnet: r": (
        "filepath,start,end,scientific_name,common_name,confidence,lat\n"
        "a.wav,3.0,6.0,Erithacus rubecula,European Robin,0.9000,-1\n",
        {"a.wav": ROBIN},
    ),
    "birdnet: kaleidoscope": (
        "INDIR,FOLDER,IN FILE,OFFSET,DURATION,scientific_name,common_name,confidence\n"
        "/x,mon,a.wav,3.0,3.0,Erithacus rubecula,European Robin,0.9\n"
        "/x,tue,a.wav,3.0,3.0,Erithacus rubecula,European Robin,0.9\n",
        {"mon/a.wav": ROBIN, "tue/a.wav": ROBIN},
    ),
    "birdnet: audacity": ("3.0\t6.0\tErithacus rubecula, European Robin\t0.9000\n", {"": ROBIN}),
    "audacity: a point with no label": ("2\t6\tdog\n9\t9\t", {"": DOG}),
    "audacity: no label comes first": ("1\t1\t\n2\t6\tdog\n", {"": DOG}),
    "audacity: quotes": (
        '1\t2\t"big dog\n3\t4\t"Hi"\n5\t6\t12" record\n',
        {"": [(1, 2, '"big dog'), (3, 4, '"Hi"'), (5, 6, '12" record')]},
    ),
    "audacity: labels like headings": ("1\t2\tstart\n3\t4\t7\n", {"": [(1, 2, "start"), (3, 4, "7")]}),
    "audacity: under a title": ("Labels\n2,000000\t6,000000\tdog\n", {"": DOG}),
    "audacity: a label like a header": (
        "2\t6\tdog\n7\t8\tcall, begin, end, song\n",
        {"": [*DOG, (7, 8, "call, begin, end, song")]},
    ),
    "dcase: a label like a header": ("a;2;6;start, end, label\n", {"a": [(2, 6, "start, end, label")]}),
    "dcase: few-shot": (
        "Audiofilename,Starttime,Endtime,Q\na.wav,2,6,POS\na.wav,7,8,UNK\na.wav,9,10,\n",
        {"a.wav": [(2, 6, "Q")]},
    ),
    "dcase: few-shot, several classes": (
        "Audiofilename,Starttime,Endtime,dog,cat\na.wav,2,6,POS,NEG\na.wav,7,8,UNK,POS\n",
        {"a.wav": [*DOG, (7, 8, "cat")]},
    ),
    "raven: saved by R": (
        '"Selection"\t"Begin Time (s)"\t"End Time (s)"\t"Species"\n1\t2\t6\t"dog"\n',
        {"": DOG},
    ),
    "raven: Begin Time edited": (
        f"{RAVEN}\tBegin File\tFile Offset (s)\tSpecies\n1\tS\t1\t2\t6\ta.wav\t1.5\tdog\n",
        {"a.wav": DOG},
    ),
    "raven: Begin Time edited in a sequence": (
        f"{RAVEN}\tBegin File\tFile Offset (s)\tSpecies\n1\tS\t1\t2\t6\ta.wav\t2\tdog\n"
        "2\tS\t1\t22\t26\tb.wav\t3\tdog\n3\tS\t1\t27\t28\tb.wav\t7\tcat\n4\tS\t1\t29\t30\tb.wav\t9\tcat\n",
        {"a.wav": DOG, "b.wav": [*DOG, (7, 8, "cat"), (9, 10, "cat")]},
    ),
    "a row added without the recording's name": (
        "source,start,end,label\na.wav,2,6,dog\n,7,8,cat\n",
        {"a.wav": [*DOG, (7, 8, "cat")]},
    ),
    "audacity: silence": ("", {}),
    "tut": ("a.wav\tstreet\t2\t6\tdog\nb.wav\tstreet\n", {"a.wav": DOG, "b.wav": []}),
    "tut 2017": ("audio/a.wav\tstreet\t2\t6\tdog\tmixture\ta001\n", {"audio/a.wav": DOG}),
    "audioset: framed": (
        "segment_id\tstart_time_seconds\tend_time_seconds\tlabel\tpresent\n"
        "a\t1\t2\t/m/01yrx\tNOT_PRESENT\nb\t2\t6\tdog\tPRESENT\n",
        {"a": [], "b": DOG},
    ),
    "elan: text": ("events\t\t2.0\t6.0\t4.0\tdog\nnotes\t\t1.0\t2.0\t1.0\tcheck\n", {"": DOG}),
    "elan: text with two clocks": (
        "default\tAnna\t00:00:02.000\t2.0\t00:00:06.000\t6.0\t00:00:04.000\t4.0\tdog\n",
        {"": DOG},
    ),
    "elan: text without durations": ("default\t\t2.0\t6.0\tdog\n", {"": DOG}),
    "elan: a column for each tier": (
        "Begin Time - ss.msec\tEnd Time - ss.msec\tDuration - ss.msec\tpets\tweather\n"
        "2.0\t6.0\t4.0\tdog\t\n7.0\t8.0\t1.0\t\train\n",
        {"": [*DOG, (7, 8, "rain")]},
    ),
    "praat: table": ("tmin\ttier\ttext\ttmax\n2.000000\tsounds\tdog\t6.000000\n", {"": DOG}),
    "file names under any heading": (
        "take,start,end,label\na.wav,2,6,dog\nb.wav,2,6,dog\n",
        {"a.wav": DOG, "b.wav": DOG},
    ),
    "columns that name no recording": (
        "id,start,end,label,notes,level\n1,2,6,dog,near,-3.5\n2,7,8,cat,far,-9\n",
        {"": [*DOG, (7, 8, "cat")]},
    ),
    "two tables joined": (
        "file,start,end,label\na  1.wav,2,6,dog\nfile,start,end,label\na 1.wav,2,6,dog\n",
        {"a  1.wav": DOG, "a 1.wav": DOG},
    ),
}


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_table_as_its_tool_writes_it(tmp_path, name, encoding):
    text, expected = TABLES[name]
    content = text.replace("\n", "\r\n") if encoding == "utf-16" else text
    assert spans(events_of(tmp_path, content.encode(encoding))) == expected


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("take,start,end,label\nmon,2,6,dog\ntue,2,6,dog\n", "'take' may tell recordings apart"),
        ("take,start,end,label\n1,2,6,dog\n2,2,6,dog\n", "'take' may tell recordings apart"),
        ("Notes\nvon;bis;was\n2;6;dog\n", "found the columns 'von', 'bis', 'was'; .*onset, offset"),
        ("start (ms),end (ms),label\n2000,6000,dog\n", r"found the columns 'start \(ms\)'"),
        (f"{RAVEN}\n1\tSpectrogram 1\t1\t2\t6\n", "found the columns 'Selection', .*event_label"),
        (
            f"{RAVEN}\tBegin File\tSpecies\n1\tS\t1\t2\t6\ta.wav\tdog\n2\tS\t1\t22\t26\tb.wav\tdog\n",
            "File Offset",
        ),
        (f"{RAVEN}\tFile Offset (s)\tSpecies\n1\tS\t1\t22\t26\t2\tdog\n", "Begin File"),
        (
            f"{RAVEN}\tBegin File\tFile Offset (s)\tSpecies\n"
            "1\tS\t1\t22\t26\tb\t3\tdog\n2\tS\t1\t27\t28\tb\t7\tcat\n",
            r"Begin Time \(s\) and File Offset \(s\) disagree",
        ),
        ("n/a\t6\tdog\n7\t8\tcat\n", "line 1: onset is 'n/a'"),
        ("default\t\t2000\t6000\t4000\tdog\n", "milliseconds"),
        ("filename\tevent_labels\na.wav\tDog,Speech\n", "evaluate classes"),
        ("start,end,label,score\n1,2,dog,0.5\n3,4,dog,85\n", "line 3: confidence 85"),
        ("start,end,label,score\n1,2,dog,850\n", "confidence 850"),
        ("start,end,label,score\n1,2,dog,-2\n", "confidence -2"),
        ("\x1b[31mred,\x1b[31mblue\n", r"'\\x1b\[31mred'"),
    ],
)
def test_what_cannot_be_read_surely_is_refused_with_its_cause(tmp_path, content, cause):
    with pytest.raises(EarwitnessError, match=cause):
        events_of(tmp_path, content)


@pytest.mark.parametrize(
    ("heading", "cell", "confidence"),
    [("score", "85", 0.85), ("score", "85 %", 0.85), ("Confidence (%)", "0.5", 0.005), ("score", "1", 1)],
)
def test_percentages(tmp_path, heading, cell, confidence):
    assert events_of(tmp_path, f"start,end,label,{heading}\n1,2,dog,{cell}\n")[""][0].confidence == confidence


def test_rows_left_out_are_noted(tmp_path):
    notes = []
    events_of(tmp_path, "2\t6\tdog\n9\t10\t\n", notes=notes)
    assert notes == ["rows with no label were left out: 1, first on line 2"]


EVENTS = st.lists(
    st.builds(
        lambda start, length, label: Event(label=label, start=start / 1000, end=(start + length) / 1000),
        st.integers(0, 10**7),
        st.integers(1, 10**5),
        st.sampled_from(
            ["dog", "Tür, knarrend", '"big" dog', '"Hi"', "=1+1", "C", "C#", "a;b|c", "12", "end"]
        ),
    ),
    max_size=5,
)


@pytest.mark.parametrize("format", ["csv", "audacity", "raven", "dcase", "textgrid", "eaf"])
@settings(max_examples=25, deadline=None, derandomize=True)
@given(events=EVENTS)
def test_what_we_export_reads_back(tmp_path_factory, format, events):
    steps = [Subactivity(label="Wash", start=0, end=1)]
    timeline = Timeline(source="-my  take.wav", duration=10_200, events=events, subactivities=steps)
    path = tmp_path_factory.getbasetemp() / f"take{FORMATS[format]}"
    path.write_text(render(timeline, format), encoding="utf-8", newline="")
    read = spans(read_events(path))
    assert set(read) <= {"", timeline.source}
    assert sorted(span for found in read.values() for span in found) == sorted(spans({"": events})[""])
    if format in ("textgrid", "eaf"):
        assert spans(read_events(path, tier="steps")) == {"": [(0, 1, "Wash")]}


@pytest.mark.parametrize("names", [("a.wav", "b.wav"), ("mon/Z.WAV", "tue/Z.WAV")])
def test_our_raven_table_of_a_folder_reads_back(tmp_path, names):
    events = [Event(label="dog", start=2.125, end=6.3, confidence=0.5)]
    paths = [tmp_path / name for name in names]
    recordings = [(Timeline(source=path.name, duration=20.1234, events=events), path) for path in paths]
    read = events_of(tmp_path, "".join(tables.render_raven_table(recordings)))
    assert [read[name] for name in match_recordings(paths, read).values()] == [events, events]


def test_audioset_ids_and_names_become_classes_and_other_labels_stay():
    given = ["/m/01yrx", "Glass shatter", "/m/0174k2", "Knife", "shatter"]
    events = as_known(Event(label=label, start=0, end=1) for label in given)
    assert [e.label for e in events] == ["cat", "glass breaking", "washing machine", "Knife", "shatter"]


def test_every_audioset_strong_name_has_its_id(reference):
    names = json.loads((reference / "sed_classes.json").read_text(encoding="utf-8"))
    classes = dict(zip(names, audioset_classes(names, 0.1, 0.2), strict=True))
    assert len({sound.audioset_id for sound in classes.values()} - {None}) == 447
    assert classes["Glass shatter"].label == "glass breaking"


def test_a_table_with_rows_and_no_event_says_so(tmp_path):
    notes = []
    assert events_of(tmp_path, "filename,onset,offset,event_label\na.wav,,,\n", notes=notes) == {"a.wav": []}
    assert notes == ["none of its rows is an event, with a label and times"]


@pytest.mark.parametrize(
    ("label", "saved_as", "named"),
    [*((word, "cp1252", None) for word in ("niño", "château", "café")), ("собака", "cp1251", "cp1251")],
)
def test_a_table_in_a_code_page(tmp_path, label, saved_as, named):
    notes = []
    read = events_of(tmp_path, f"2\t6\t{label}\n".encode(saved_as), notes=notes, encoding=named)
    assert spans(read) == {"": [(2, 6, label)]}
    assert ["--encoding" in note for note in notes] == ([] if named else [True])


def test_our_csv_of_a_join_gives_each_file_its_edited_events(tmp_path):
    parts = [Part(source="a.wav", start=0, end=20), Part(source="b.wav", start=20, end=40)]
    crow = {"label": "crow", "audioset_id": "/m/04s8yn", "channels": [2, 1]}
    events = [Event(start=start, end=start + 1, **crow) for start in (2, 22, 25, 30)]
    text = render(Timeline(source="a.wav", duration=40, parts=parts, events=events), "csv")
    (path := tmp_path / "a.csv").write_text(text.replace("30.0,31.0,crow", "29.5,31.0,dog"))
    read = read_event_table(path, by_part=True).events
    assert spans(read) == {
        "a.wav": [(2, 3, "crow")],
        "b.wav": [(2, 3, "crow"), (5, 6, "crow"), (9.5, 11, "dog")],
    }
    assert (read["b.wav"][-1].audioset_id, read["b.wav"][-1].channels) == (None, [2, 1])


def test_rows_of_one_short_later_part_keep_its_time(tmp_path):
    (path := tmp_path / "a.csv").write_text("source,start,end,label,part,part_start\na,5,6,dog,b.wav,1\n")
    assert spans(read_event_table(path, by_part=True).events) == {"b.wav": [(1, 2, "dog")]}
