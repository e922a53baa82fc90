import random
import re
import shutil
import wave

import numpy as np
import pytest

from earwitness.export import render
from earwitness.timeline import Activity, Caption, Chapter, Event, Relation, Subactivity, Timeline
from tests.export.browser import chromium

HOSTILE = '=<img src=x> "é"'


@pytest.fixture(scope="session")
def yard():
    return Timeline(
        source="yard.wav",
        duration=20.0,
        sample_rate=44100,
        models={"detector": "built-in"},
        events=[
            Event(label="rain", audioset_id="/m/06mb1", start=0.0, end=13.5, confidence=0.62),
            Event(label="dog", audioset_id="/m/0bt9lr", start=2.0, end=6.1, confidence=0.97),
            Event(label="man speaking", audioset_id="/m/05zppz", start=9.0, end=13.0, confidence=0.99),
            Event(label="toilet flush", start=15.0, end=17.0, confidence=0.8),
        ],
        captions=[
            Caption(
                start=0.0,
                end=13.5,
                text="A dog barks while rain falls, then a man speaks.",
                tag=3,
                events=[0, 1, 2],
                relations=[Relation(first=1, second=2, kind="sequential")],
            ),
            Caption(start=15.0, end=17.0, text="A toilet flushes.", tag=0, events=[3]),
        ],
        summary="Rain falls, with a dog, a man and a toilet.",
    )


@pytest.fixture(scope="session")
def awkward():
    """Overlaps, also within one label; times past one hour; text that means something to other programs."""
    return Timeline(
        source=f"{HOSTILE}.wav",
        duration=7300.5,
        sample_rate=48000,
        events=[
            Event(label=HOSTILE, start=0.0, end=4.0, confidence=0.5),
            Event(label="Türklingel", start=1.24, end=9.0, confidence=0.75),
            Event(label="Türklingel", start=8.0, end=10.0, confidence=0.9),
            Event(label="</script> a --> b & c", start=3599.999, end=3725.042, confidence=0.6),
            Event(label="犬", start=7299.0, end=7300.5),
        ],
        captions=[
            Caption(
                start=0.0, end=10.0, text=f"{HOSTILE} sounds with a Türklingel.", tag=1, events=[0, 1, 2]
            ),
            Caption(start=3599.999, end=3725.042, text="</script> a --> b & c", tag=0, events=[3]),
        ],
        subactivities=[Subactivity(label="WashScrub", start=0.0, end=10.0, confidence=0.7)],
        activities=[
            Activity(label="Cleanup", start=0.0, end=12.0, caption="One washes.", summary="Washing.")
        ],
        chapters=[Chapter(start=12.0, end=7300.5, text="Quiet, but for a 犬.", sounds=["犬"])],
        summary=f"{HOSTILE} is heard.",
    )


@pytest.fixture(scope="session")
def silent():
    return Timeline(source="silence.wav", duration=5.0, sample_rate=16000)


@pytest.fixture(params=["yard", "awkward", "silent"])
def timeline(request):
    return request.getfixturevalue(request.param)


def make_ten_hours():
    """20,000 events of 40 sounds, with 4,000 captions, in chapters that each favour a few sounds."""
    chance = random.Random(0)
    labels = ["traffic", "birdsong", "dog", "rain", "footsteps", *(f"sound {number}" for number in range(35))]
    events, captions = [], []
    for start in range(0, 36000, 9):
        favoured = labels[start // 3600 :][:4]
        first = len(events)
        for onset in sorted(round(start + chance.uniform(0, 6), 2) for _ in range(5)):
            label = chance.choice(favoured if chance.random() < 0.95 else labels)
            end, confidence = round(onset + chance.uniform(0.2, 3), 2), round(chance.uniform(0.4, 1), 2)
            events.append(Event(label=label, start=onset, end=end, confidence=confidence))
        text = f"There is {events[first].label}, then {events[-1].label}."
        captions.append(
            Caption(start=start, end=start + 9, text=text, tag=2, events=range(first, len(events)))
        )
    return Timeline(
        source="day.flac",
        duration=36000,
        events=events,
        captions=captions,
        chapters=[
            Chapter(start=h * 3600, end=h * 3600 + 3600, text=f"Mostly {labels[h]}.") for h in range(2, 10)
        ],
        activities=[Activity(label="Cleanup", start=0, end=7200, summary="Someone washes up.")],
        subactivities=[Subactivity(label="WashScrub", start=s, end=s + 1500) for s in range(0, 7200, 1800)],
        summary="Traffic and birdsong give way to rain.",
    )


@pytest.fixture(scope="session")
def ten_hours():
    return make_ten_hours()


@pytest.fixture(scope="package")
def browser():
    pytest.importorskip("playwright")
    if not shutil.which("chromium"):
        pytest.skip("needs Chromium")
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="package")
def pages(browser):
    """Opening a page costs more than most tests, so they share two."""
    narrow = {"viewport": {"width": 390, "height": 720}, "has_touch": True, "is_mobile": True}
    return browser.new_page(), browser.new_page(**narrow)


def watched(page):
    """The page must raise no error, and fetch nothing but from a test's own server."""
    faults = []
    listeners = {
        "pageerror": lambda error: faults.append(error),
        "request": lambda asked: re.match(r"http(?!://127\.0\.0\.1:)", asked.url) and faults.append(asked),
    }
    for event, listener in listeners.items():
        page.on(event, listener)
    yield page
    page.evaluate("try { localStorage.clear(); sessionStorage.clear() } catch {}")
    page.goto("about:blank")
    for event, listener in listeners.items():
        page.remove_listener(event, listener)
    assert not faults


@pytest.fixture
def page(pages):
    yield from watched(pages[0])


@pytest.fixture
def phone(pages):
    yield from watched(pages[1])


@pytest.fixture
def audio(tmp_path):
    """Twenty seconds, silent but for a tone of 2 kHz from 4 to 6 s."""
    seconds = np.arange(20 * 44100) / 44100
    tone = np.sin(2 * np.pi * 2000 * seconds) * (abs(seconds - 5) < 1)
    path = tmp_path / "yard #1 é.wav"
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, 44100, 0, "NONE", ""))
        file.writeframes((tone * 9000).astype("<i2").tobytes())
    return path


@pytest.fixture
def visit(page, tmp_path):
    def visited(timeline, audio=None):
        path = tmp_path / "report.html"
        path.write_text(render(timeline, "html", audio=audio, output=path), encoding="utf-8")
        page.goto(path.as_uri())
        return path

    return visited
