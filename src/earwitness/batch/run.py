"""A whole run: skip what is done, hand out the rest, then write what covers them all."""

import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from earwitness.batch.inputs import Job
from earwitness.batch.outputs import write_table
from earwitness.batch.pool import OnFraction, fraction_done, run_in_processes
from earwitness.batch.records import recorded_timeline
from earwitness.batch.work import Outcome, Plan, describe_file, is_up_to_date
from earwitness.timeline import Timeline


@dataclass
class Run:
    """`outcomes` grows as files finish, so it also tells how far an interrupted run came."""

    jobs: Sequence[Job]
    plan: Plan
    outcomes: list[Outcome] = field(default_factory=list)
    started: float = field(default_factory=time.time)

    def skip_finished(self) -> list[Job]:
        """The jobs left, the largest first, so that no worker is alone with a long one at the end."""
        left = []
        for job in self.jobs:
            if is_up_to_date(job, self.plan):
                self.outcomes.append(Outcome(job, "up to date"))
            else:
                left.append(job)
        return sorted(left, key=lambda job: -job.size)

    def work(
        self, left: Sequence[Job], workers: int | None, ray: str | None, on_fraction: OnFraction
    ) -> None:
        if not left:
            return
        if ray:
            from earwitness.batch.cluster import run_on_ray

            outcomes = run_on_ray(left, self.plan, ray, workers)
        elif len(self.jobs) == 1:
            outcomes = self._alone(left[0], on_fraction)
        else:
            outcomes = run_in_processes(left, self.plan, workers, on_fraction)
        with closing(outcomes):
            for outcome in outcomes:
                self.outcomes.append(outcome)
                on_fraction(outcome.job, 1.0)

    def _alone(self, job: Job, on_fraction: OnFraction) -> Generator[Outcome, None, None]:
        """One file has no others to protect from a crash, and starts sooner in this process."""
        yield describe_file(
            job, self.plan, lambda done, expected: on_fraction(job, fraction_done(done, expected))
        )

    def finish(self, table: Path | None, whole_folder: bool) -> None:
        destination = self.plan.destination
        done = sorted(each.job.name for each in self.outcomes if each.status in ("described", "up to date"))

        def timelines() -> Iterator[tuple[Path, Timeline]]:
            return ((name, recorded_timeline(destination.folder / name)) for name in done)

        if table:
            write_table(table, timelines())
        if "html" in destination.formats and done and (whole_folder or len(self.jobs) > 1):
            destination.write_index(timelines())
        if whole_folder:  # runs on single files may be sharing the folder, as under xargs
            destination.sweep([job.name for job in self.jobs], before=self.started)
