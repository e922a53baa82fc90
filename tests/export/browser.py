import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
# So that a test can listen to what a page plays from a file beside it.
FLAGS += ["--allow-file-access-from-files", "--autoplay-policy=no-user-gesture-required"]

PIXEL = """([id, x, y]) => {
    const canvas = document.getElementById(id);
    return [...canvas.getContext("2d").getImageData(x * canvas.width, y * canvas.height, 1, 1).data];
}"""
RATE = 16000
LISTEN = """async rate => {
    const context = new AudioContext({sampleRate: rate}), tap = context.createScriptProcessor(4096, 1, 1);
    context.createMediaElementSource(document.querySelector("audio")).connect(tap).connect(context.destination);
    window.blocks = [];
    tap.onaudioprocess = ({inputBuffer}) => blocks.push([...inputBuffer.getChannelData(0)]);
    await context.resume();
}"""
HAS_ENDED = """() => document.querySelector("audio").paused && blocks.some(block => block.some(Boolean))
    && blocks.slice(-2).flat().every(sample => Math.abs(sample) < 1e-4)"""


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        yield browser
        browser.close()


def pixel(page, canvas, x, y):
    page.evaluate("new Promise(drawn => requestAnimationFrame(() => requestAnimationFrame(drawn)))")
    return page.evaluate(PIXEL, [canvas, x, y])


def point(page, canvas, x, y):
    """The place on the screen of these shares of a canvas's width and height."""
    pixel(page, canvas, 0, 0)
    box = page.locator(f"#{canvas}").bounding_box()
    return box["x"] + x * box["width"], box["y"] + y * box["height"]


def ladder(seconds):
    """A tone that tells the time: 400 Hz, and 20 Hz more with each second."""
    hertz = 400 + 20 * (np.arange(seconds * RATE) // RATE)
    return 0.3 * np.sin(2 * np.pi * np.cumsum(hertz) / RATE)


def heard(page, act, shortest=0.25):
    """How long each second of a ladder, or a blip, comes out of the page after `act`."""
    page.evaluate("window.blocks && (blocks.length = 0, true)") or page.evaluate(LISTEN, RATE)
    act()
    page.wait_for_function(HAS_ENDED, polling=100)
    frames = np.array(page.evaluate("JSON.stringify(blocks.flat())")[1:-1].split(","), float).reshape(-1, 512)
    frames = frames[frames.std(axis=1) > 0.05]
    hertz = np.abs(np.fft.rfft(frames * np.hanning(512), RATE)).argmax(axis=1)
    rungs, counts = np.unique(np.rint((hertz - 400) / 20), return_counts=True)
    names = ["blip" if rung > 250 else int(rung) for rung in rungs]
    # Less a trace of the neighbours: a player starts a moment early, and stops a moment late.
    return {name: n * 512 / RATE for name, n in zip(names, counts, strict=True) if n * 512 / RATE > shortest}


class User:
    """Works a page by mouse or by keys alone, in any browser. A subclass gives the basic acts."""

    def until(self, condition):
        for _ in range(900):
            if self.value(f"Boolean({condition})"):
                return
            time.sleep(0.05)
        raise TimeoutError(f"{condition}; the page says: {self.text('body')}")

    def text(self, selector):
        return self.value(f"document.querySelector({selector!r})?.innerText")

    def until_text(self, selector, text):
        holds = f"document.querySelector({selector!r})?.innerText.includes({text!r})"
        self.until(f"document.readyState != 'loading' && {holds}")

    def fits(self):
        return self.value("document.documentElement.scrollWidth <= innerWidth")

    def press(self, selector, key=None):
        self.until(f"document.querySelector({selector!r})")
        if not self.uses_keys:
            return self.click(selector)
        for _ in range(0 if key else 60):
            if self.value(f"document.activeElement == document.querySelector({selector!r})"):
                break
            self.keys("\t")
        return self.keys(key or "\n")

    def type_into(self, selector, text):
        self.value(f"document.querySelector({selector!r}).focus()")
        self.keys(text + "\n")

    def loudness(self, act):
        """The peak of what comes out of the page after `act`."""
        self.value(f"void ({LISTEN})({RATE})")
        act()
        self.until(f"({HAS_ENDED})()")
        return self.value("Math.max(...blocks.map(block => Math.max(...block)))")


class Chromium(User):
    def __init__(self, page, uses_keys):
        self.page, self.uses_keys, self.open, self.click = page, uses_keys, page.goto, page.click

    def value(self, expression):
        try:
            return self.page.evaluate(f"() => ({expression})")
        except Exception as error:
            if "destroyed" not in str(error):  # by going to the next page
                raise

    def keys(self, text):
        self.page.keyboard.press("Tab") if text == "\t" else self.page.keyboard.type(text)

    def choose_files(self, *paths):
        with self.page.expect_file_chooser() as chooser:
            self.press("[data-adds]")
        chooser.value.set_files(paths)


class Firefox(User):
    """Playwright drives only its own build of Firefox, so this uses Mozilla's Marionette."""

    def __init__(self, client, uses_keys):
        self.client, self.uses_keys, self.open = client, uses_keys, client.navigate

    def value(self, expression):
        try:
            return self.client.execute_script(f"return ({expression})", sandbox=None)
        except Exception as error:
            if "unloaded" not in str(error):  # by going to the next page
                raise

    def click(self, selector):
        self.client.find_element("css selector", selector).click()

    def keys(self, text):
        named = text.replace("\t", "\ue004").replace("\n", "\ue007")
        self.client.actions.sequence("key", "keyboard").send_keys(named).perform()

    def choose_files(self, *paths):
        self.value("document.getElementById('files').hidden = false")
        self.client.find_element("id", "files").send_keys("\n".join(map(str, paths)))


@contextmanager
def firefox(binary, scratch, width, uses_keys):
    """Firefox plays nothing without a sound card, so it gets a PulseAudio server that has a null one."""
    from marionette_driver.marionette import Marionette

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = {"headless": True, "gecko_log": str(scratch / "firefox.log"), "workspace": str(scratch)}
    with ExitStack() as stack:
        home = stack.enter_context(TemporaryDirectory())  # the path of a socket must be short
        stack.enter_context(
            patch.dict(os.environ, HOME=home, XDG_RUNTIME_DIR=home, PULSE_SERVER=f"unix:{home}/sound")
        )
        modules = ["-L", "module-null-sink", "-L", f"module-native-protocol-unix socket={home}/sound"]
        sound = stack.enter_context(subprocess.Popen(["pulseaudio", "-n", "--exit-idle-time=-1", *modules]))
        stack.callback(sound.kill)
        client = Marionette(bin=binary, port=port, prefs={"media.autoplay.default": 0}, **options)
        stack.callback(client.cleanup)
        client.start_session()
        client.set_window_rect(width=width, height=800)
        yield Firefox(client, uses_keys)
