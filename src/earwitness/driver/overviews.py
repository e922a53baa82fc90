"""The files that cover many recordings: a run's table, and the index of all that an output folder holds."""

import json
from collections.abc import Iterator
from pathlib import Path

from earwitness import export
from earwitness.driver.outputs import INDEX_NAME
from earwitness.driver.work import Plan
from earwitness.store.guard import Guard
from earwitness.store.inputs import Job, name_and_length, walk
from earwitness.store.migration import migrate
from earwitness.store.store import Store
from earwitness.timeline import Timeline

FAILURE = "failure"  # the slot, beside a name's Record, for the path of a file that failed and the cause


def stored_timeline(store: Store, stem: Path) -> Timeline | None:
    """The timeline that the outputs under this name were made from, with any review."""
    row = store.get("stages", stem, "describe")
    return Timeline.model_validate_json(row[1]) if row else None


def write_table(path: Path, per_file: bool, jobs: list[Job], plan: Plan, store: Store, guard: Guard) -> None:
    format, folder = "recordings" if per_file else export.table_format(path), plan.destination.folder

    def recordings() -> Iterator[tuple[Path, Timeline, Path | None]]:
        for job in sorted(jobs, key=lambda job: job.name):
            timeline, record = stored_timeline(store, folder / job.name), store.record(folder / job.name)
            if timeline and record:
                audio = job.source if record.is_audio else None
                if format == "raven" and plan.settings.end and audio and not timeline.parts:
                    # Raven's times run on through the whole of each file.
                    timeline = timeline.updated(duration=name_and_length(audio)[1] or timeline.duration)
                yield job.name, timeline, audio

    with guard.replacing(path) as partial, partial.open("wb") as file:
        file.writelines(part.encode() for part in export.render_table(recordings(), format, path))


def write_index(folder: Path, failed: dict[Path, str], store: Store, guard: Guard) -> None:
    """Every page in the folder, from however many runs, and every recording that is still without one."""
    from earwitness.web.pages import render_index

    paged = []
    for parent, names in walk(folder, []):
        migrate(store, parent, names)
        paged += [Path(parent, name[:-5]).relative_to(folder) for name in names if name.endswith(".html")]
    has_page = set(paged)
    for parent in store.folders():
        for (name, slot), (_, text) in store.rows("recordings", parent).items():
            if slot == FAILURE and (stem := Path(parent, name).relative_to(store.root)) not in has_page:
                source, cause = json.loads(text)
                if Path(parent).resolve().joinpath(source).resolve().exists():
                    failed.setdefault(stem, cause)
    timelines = ((name, stored_timeline(store, folder / name)) for name in sorted(paged))
    pages = ((Path(f"{name}.html"), timeline) for name, timeline in timelines if timeline)
    guard.write_text(folder / INDEX_NAME, render_index(pages, folder.resolve().name, sorted(failed.items())))
