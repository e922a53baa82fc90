"""How much work the HTML report gives the browser: python -m benchmarks.report [REPORT.html]

With no report named it makes one of ten hours, with 20,000 events, 4,000 captions and no audio.
"""

import sys
import tempfile
from pathlib import Path

from earwitness.export import render
from tests.export.browser import chromium
from tests.export.conftest import make_ten_hours

FRAMES = 60
DRAG = """async (frames) => {
    for (let frame = 0; frame < frames; frame++) {
        const wheel = new WheelEvent("wheel", {deltaX: frame % 2 ? 20 : -20});
        document.getElementById("lanes").dispatchEvent(wheel);
        await new Promise(requestAnimationFrame);
    }
}"""


def measure(report: Path) -> None:
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        session = page.context.new_cdp_session(page)
        session.send("Performance.enable", {"timeDomain": "threadTicks"})

        def busy_ms() -> float:
            metrics = session.send("Performance.getMetrics")["metrics"]
            return 1000 * next(metric["value"] for metric in metrics if metric["name"] == "TaskDuration")

        page.goto(report.resolve().as_uri())
        page.wait_for_timeout(2000)
        print(f"{report.stat().st_size / 1e6:.1f} MB; opening takes {busy_ms():.0f} ms of the page's thread")
        for zoom in (1, 8, 64, 512):
            before = busy_ms()
            page.evaluate(DRAG, FRAMES)
            print(f"zoom x{zoom}: {(busy_ms() - before) / FRAMES:.1f} ms a frame")
            page.keyboard.type("+++")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        made = Path(folder, "report.html")
        if len(sys.argv) == 1:
            made.write_text(render(make_ten_hours(), "html"), encoding="utf-8")
        measure(Path(sys.argv[1]) if len(sys.argv) > 1 else made)
