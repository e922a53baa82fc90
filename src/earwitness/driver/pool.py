"""Worker processes on this machine. Each has one file at a time, so a crash names its cause."""

import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection, wait

from earwitness.driver.work import JobResult, Plan, describe_file
from earwitness.errors import EarwitnessError
from earwitness.io.machine import usable_cores
from earwitness.store.inputs import Job

OnFraction = Callable[[Job, float], None]

# A second try tells a file that crashes the decoder from a worker that was killed for other reasons.
TRIES = 2


def fraction_done(done_seconds: float, expected_seconds: float | None) -> float:
    """Short of 1, which is kept for a file whose outputs are written."""
    return min(float(done_seconds) / expected_seconds, 0.99) if expected_seconds else 0.0


class _Worker:
    def __init__(self, plan: Plan) -> None:
        context = multiprocessing.get_context("spawn")
        self.line, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, plan), daemon=True)
        self._process.start()
        theirs.close()

    def give(self, job: Job, attempt: int) -> None:
        self.job, self.attempt = job, attempt
        with suppress(OSError):  # it has died, which the next read shows
            self.line.send(job)

    def receive(self) -> JobResult | float | None:
        """How its job ended, or the fraction done; None if it has died."""
        try:
            message = self.line.recv()
        except (EOFError, OSError):
            return None
        if isinstance(message, EarwitnessError):
            raise message
        return message

    def stop(self) -> None:
        self._process.kill()
        self._process.join()
        self.line.close()


def run_in_processes(
    jobs: Sequence[Job], plan: Plan, workers: int | None, on_fraction: OnFraction
) -> Generator[JobResult, None, None]:
    cores = min(workers or usable_cores(), usable_cores())
    count = min(workers or cores, len(jobs))
    plan = replace(plan, threads=max(1, cores // count))
    waiting = deque((job, 1) for job in jobs)
    busy: list[_Worker] = []
    try:
        while waiting or busy:
            while waiting and len(busy) < count:
                with _ctrl_c_held():
                    busy.append(_Worker(plan))
                busy[-1].give(*waiting.popleft())
            ready = wait([worker.line for worker in busy])
            for worker in [worker for worker in busy if worker.line in ready]:
                job, message = worker.job, worker.receive()
                if isinstance(message, float):
                    on_fraction(job, message)
                    continue
                if message and waiting:
                    worker.give(*waiting.popleft())
                else:
                    busy.remove(worker)
                    worker.stop()
                if message or worker.attempt == TRIES:
                    yield message or JobResult.crashed(job)
                else:
                    waiting.appendleft((job, worker.attempt + 1))
    finally:
        for worker in busy:
            worker.stop()


@contextmanager
def _ctrl_c_held() -> Iterator[None]:
    """A worker that starts in the block inherits a blocked Ctrl-C, which would break into its imports."""
    if sys.platform == "win32":
        yield
        return
    resource_tracker.ensure_running()  # its start unblocks the signal
    pressed: list[object] = []
    handler = signal.signal(signal.SIGINT, lambda *_: pressed.append(True))
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        signal.signal(signal.SIGINT, handler)
    if pressed:
        signal.raise_signal(signal.SIGINT)


def _serve(line: Connection, plan: Plan) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C does
    threading.Thread(target=_exit_with_parent, daemon=True).start()

    def report(done_seconds: float, expected_seconds: float | None) -> None:
        line.send(fraction_done(done_seconds, expected_seconds))

    with suppress(EOFError, ConnectionError):
        while True:
            try:
                line.send(describe_file(line.recv(), plan, report))
            except EarwitnessError as error:
                line.send(error)


def _exit_with_parent() -> None:
    """A parent that is killed cannot stop its workers, and they would race the next run."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
