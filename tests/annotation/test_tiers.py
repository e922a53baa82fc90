"""ELAN and Praat files as those programs save them."""

import pytest
from praatio import textgrid

from earwitness.errors import EarwitnessError
from earwitness.export import render
from earwitness.formats.read_tiers import read_tiers, tier_kind
from earwitness.timeline import Caption, Event, Timeline

TEXTS = ["an item [unclear] falls", 'a "bang" ! 3', "intervals [2]:\nxmin = 4", "café", '"IntervalTier"']


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "latin-1"])
@pytest.mark.parametrize("form", ["long_textgrid", "short_textgrid"])
def test_any_text_and_time_in_a_textgrid_is_read(tmp_path, form, encoding):
    intervals = [(-1.5, 1e-05, "early"), *((n + 1.0, n + 1.5, text) for n, text in enumerate(TEXTS))]
    grid = textgrid.Textgrid()
    grid.addTier(textgrid.IntervalTier("sounds", intervals, -2, 9))
    grid.addTier(textgrid.PointTier("clicks", [(2.25, "click")], -2, 9))
    grid.save(str(path := tmp_path / "a.TextGrid"), form, includeBlankSpaces=True)
    path.write_bytes(path.read_text("utf-8").encode(encoding))
    assert read_tiers(path).tiers == {"sounds": intervals, "clicks": [(2.25, 2.25, "click")]}
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(EarwitnessError, match="not a whole TextGrid"):
        read_tiers(path)


@pytest.mark.parametrize("format", ["eaf", "textgrid"])
def test_the_events_of_our_exports_read_back(tmp_path, format):
    events = [(1, 4, "dog"), (2, 3, TEXTS[0])]
    timeline = Timeline(
        source="a.wav",
        duration=5,
        events=[Event(start=start, end=end, label=label) for start, end, label in events],
        captions=[Caption(start=1, end=4, text="A dog barks.", tag=0)],
    )
    (path := tmp_path / f"a.{format}").write_text(render(timeline, format), "utf-8")
    assert read_tiers(path).events() == events


def eaf(path, header="", slots=(), **tiers):
    """A tier is (parent, annotations); an annotation is (id, text, its other attributes)."""
    body = "".join(
        f'<TIER TIER_ID="{name}" {parent and f"PARENT_REF={parent!r}"}>'
        + "".join(
            f"<ANNOTATION><{(tag := 'ALIGNABLE' if 'SLOT' in more else 'REF')}_ANNOTATION"
            f' ANNOTATION_ID="{key}" {more}>'
            f"<ANNOTATION_VALUE>{text}</ANNOTATION_VALUE></{tag}_ANNOTATION></ANNOTATION>"
            for key, text, more in annotations
        )
        + "</TIER>"
        for name, (parent, annotations) in tiers.items()
    )
    order = "".join(
        f'<TIME_SLOT TIME_SLOT_ID="ts{n}" {"" if ms is None else f"TIME_VALUE={str(ms)!r}"}/>'
        for n, ms in enumerate(slots, 1)
    )
    path.write_text(
        f"<ANNOTATION_DOCUMENT><LICENSE/><HEADER>{header}</HEADER><TIME_ORDER>{order}</TIME_ORDER>{body}"
        "</ANNOTATION_DOCUMENT>",
        "utf-8",
    )
    return path


def between(first, last):
    return f'TIME_SLOT_REF1="ts{first}" TIME_SLOT_REF2="ts{last}"'


def test_times_are_those_of_the_recording_that_elan_offsets(tmp_path):
    header = (
        '<MEDIA_DESCRIPTOR MEDIA_URL="file:///C:/a.mp4" MIME_TYPE="video/mp4" TIME_ORIGIN="500"/>'
        '<MEDIA_DESCRIPTOR MEDIA_URL="file:///C:/a.wav" MIME_TYPE="audio/x-wav" TIME_ORIGIN="2000"/>'
    )
    path = eaf(tmp_path / "a.eaf", header, [0, 4000], default=("", [("a1", "dog", between(1, 2))]))
    assert (read_tiers(path).events(), read_tiers(path).media.name) == ([(2, 6, "dog")], "a.wav")


def test_dependent_tiers_share_out_the_times_of_their_parents(tmp_path):
    path = eaf(
        tmp_path / "a.eaf",
        slots=[0, None, 6000, None],
        words=(
            "parts",
            [("a5", "y", 'ANNOTATION_REF="a3" PREVIOUS_ANNOTATION="a4"'), ("a4", "x", 'ANNOTATION_REF="a3"')],
        ),
        parts=("whole", [("a2", "one", between(1, 2)), ("a3", "two", between(2, 3))]),
        whole=("", [("a1", "all", between(1, 3))]),
        gloss=("whole", [("a6", "same", 'ANNOTATION_REF="a1"')]),
        loose=("", [("a7", "open", between(3, 4))]),
    )
    file = read_tiers(path)
    assert file.intervals("parts") == [(0, 3, "one"), (3, 6, "two")]
    assert file.intervals("words") == [(3, 4.5, "x"), (4.5, 6, "y")]
    assert file.intervals("gloss") == [(0, 6, "same")]
    with pytest.raises(EarwitnessError, match="'loose' is not tied to a time"):
        file.events()


@pytest.mark.parametrize(
    ("name", "written"),
    [("é #1?.wav", "é #1?.wav"), ("a%20b.wav", "a%20b.wav"), ("é b.wav", "%C3%A9%20b.wav")],
)
def test_the_recording_is_found_whether_its_address_is_escaped_or_not(tmp_path, name, written):
    (tmp_path / name).touch()
    for address in (
        f'MEDIA_URL="file://{tmp_path}/{written}"',
        f'MEDIA_URL="file:///x" RELATIVE_MEDIA_URL="./{written}"',
    ):
        assert read_tiers(eaf(tmp_path / "a.eaf", f"<MEDIA_DESCRIPTOR {address}/>")).media == tmp_path / name


def test_tiers_are_known_by_any_word_of_their_names():
    for name in (
        "steps Anna",
        "Anna_steps",
        "step@A",
        "AnnaSteps",
        "Sub-activities 2",
        "SubActivity",
        "steps-cp",
    ):
        assert tier_kind(name) == "steps"
    assert [tier_kind(name) for name in ("Activity (Ben)", "sound events", "activity captions")] == [
        "activities",
        "events",
        "captions",
    ]
    assert not any(map(tier_kind, ("footsteps", "notes on steps", "other sounds", "default")))
