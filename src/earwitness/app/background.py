"""The app's long jobs, one at a time: describing new recordings, teaching, and describing all again."""

import threading
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from earwitness.app.library import Library
from earwitness.driver.outputs import Destination
from earwitness.driver.run import Run
from earwitness.errors import noting_failure
from earwitness.io.text import counted
from earwitness.store.catalogue import Entry
from earwitness.store.inputs import Job, is_audio

if TYPE_CHECKING:
    from earwitness.teaching.teach import Taught

# A run leaves alone a timeline that was reviewed while it ran. That is not shown as a problem.
_REVIEWED_MEANWHILE = ".json: kept, as it has been edited"


class _Interrupted(BaseException):
    """Not an Exception, which the driver would take for a fault of the recording."""


@dataclass
class Background:
    """`wanted` holds "teach" and "again" until they are done. `doing` is one of those, "describe" or "".

    `problems` has a line for each thing that went wrong, under what it is about. Pages reload
    when `jobs_done` changes.
    """

    library: Library
    wanted: set[str] = field(default_factory=set)
    doing: str = ""
    progress: tuple[str, float] = ("", 0.0)
    jobs_done: int = 0
    is_stopped: bool = False
    is_idle: bool = False
    problems: dict[object, str] = field(default_factory=dict)
    taught: "Taught | None" = None
    untaught: list[str] = field(default_factory=list)  # why some reviews were left out of it
    wake: threading.Event = field(default_factory=threading.Event)
    _tried: set[Job] = field(default_factory=set)

    def ask(self, what: str) -> None:
        """One of "stop", "resume", "teach" and "again"."""
        self.wanted |= {what} & {"teach", "again"}
        self.is_stopped = what == "stop" or (what == "teach" and self.is_stopped)
        self.is_idle = False
        self.wake.set()

    def work_forever(self) -> None:
        """For the main thread, since the driver's pool of processes handles Ctrl-C."""
        while True:
            self.wake.clear()
            try:
                self._work()
                self.jobs_done += bool(self.doing)
                self.doing, self.is_idle = "", not self.wake.is_set()
                while not self.wake.wait(1):  # on Windows, Ctrl-C cannot end an endless wait
                    pass
            except _Interrupted:
                pass
            except Exception as error:  # the pages must go on saving verdicts, whatever failed here
                self.problems[self.doing] = str(error)
                self.is_stopped |= self.doing != "teach"
                self.wanted.discard("teach")

    def _work(self) -> None:
        library = self.library
        if "teach" in self.wanted:
            from earwitness.teaching.teach import teach

            self._begin("teach")
            self.taught, self.untaught = None, []
            self.taught = teach([library.folder], library.model, library.audio, is_usable=self._has_audio)
            self.wanted.discard("teach")
        if "again" in self.wanted and not self.is_stopped:
            jobs, left_out = library.jobs(again=True)
            self._describe("again", jobs)
            if left_out := left_out + library.renew_reviews():
                self.problems["again"] = (
                    f"Not described again: {counted(left_out, 'recording')} edited by hand, or described on"
                    " the command line with flags that the app was not given"
                )
            self.wanted.discard("again")
            self.taught = None
        if not self.is_stopped:
            jobs, _ = library.jobs(again=False)
            self._describe("describe", [job for job in jobs if job not in self._tried])

    def _has_audio(self, entry: Entry) -> bool:
        """One recording that was deleted must not keep the others from being learnt."""
        with noting_failure(self.untaught):
            return bool(self.library.audio_of(entry))
        return False

    def _begin(self, what: str) -> None:
        self.doing, self.progress = what, ("", 0.0)
        self.problems.pop(what, None)

    def _describe(self, what: str, jobs: list[Job]) -> None:
        library = self.library
        if not (jobs := [job for job in jobs if not job.optional or is_audio(job.source)]):
            return
        self._begin(what)
        library.match_old_timelines(jobs)
        settings = replace(library.settings, sounds=library.model if library.model.exists() else None)
        run = Run(settings, Destination(library.folder, ("json",)), committing=library.lock)
        run.on_progress = self._show
        try:
            run.describe_jobs(jobs)
        finally:
            for result in run.results:
                self._tried.add(result.job)
                self.problems.pop(result.job.name, None)
                if lines := [line for line in result.notes.failures if _REVIEWED_MEANWHILE not in line]:
                    self.problems[result.job.name] = lines[0]

    def _show(self, text: str, done: float, total: float) -> None:
        self.progress = text, done / (total or 1)
        if self.is_stopped or "teach" in self.wanted:
            raise _Interrupted
