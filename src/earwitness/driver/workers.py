"""Runs the per-file function in worker processes on this machine, or on a Ray cluster.

Each process has one file at a time, so a crash can be traced to its file. Every Ray node must see the inputs
and outputs at the same paths.
"""

import logging
import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import chdir, contextmanager, suppress
from dataclasses import replace
from itertools import islice
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection, wait
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from earwitness.driver.work import JobResult, Plan, describe_file
from earwitness.errors import EarwitnessError, UsageError, needs_extra
from earwitness.io.machine import usable_cores
from earwitness.store.inputs import Job

RETRIES = 3
MOST_QUEUED = 10_000


class _Worker:
    def __init__(self, plan: Plan) -> None:
        context = multiprocessing.get_context("spawn")
        self.line, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, plan), daemon=True)
        self._process.start()
        theirs.close()

    def give(self, job: Job) -> None:
        self.job = job
        with suppress(OSError):  # it has died, which the next read shows
            self.line.send(job)

    def receive(self) -> Any:
        """A JobResult, an error that ends the run, or a pair of seconds as progress. None if it has died."""
        with suppress(EOFError, OSError):
            return self.line.recv()

    def stop(self) -> None:
        self._process.kill()
        self._process.join()
        self.line.close()


def run_in_processes(
    jobs: Sequence[Job], plan: Plan, on_progress: Callable[..., object]
) -> Generator[JobResult, None, None]:
    """Shares `plan.threads` among the workers. `on_progress` gets a job, and its seconds done and expected.

    A file whose worker dies gets a second try, since the worker may have been killed for other reasons.
    """
    cores = min(plan.threads or usable_cores(), usable_cores())
    count = min(plan.threads or cores, len(jobs))
    plan = replace(plan, threads=max(1, cores // count))
    waiting, retried, busy = deque(jobs), set[Job](), list[_Worker]()
    try:
        while waiting or busy:
            while waiting and len(busy) < count:
                with _ctrl_c_held():
                    busy.append(_Worker(plan))
                busy[-1].give(waiting.popleft())
            ready = wait([worker.line for worker in busy])
            for worker in [worker for worker in busy if worker.line in ready]:
                job, message = worker.job, worker.receive()
                if isinstance(message, EarwitnessError):
                    raise message
                if isinstance(message, tuple):
                    on_progress(job, *message)
                    continue
                if message and waiting:
                    worker.give(waiting.popleft())
                else:
                    busy.remove(worker)
                    worker.stop()
                if message or job in retried:
                    yield message or JobResult.crashed(job)
                else:
                    retried.add(job)
                    waiting.appendleft(job)
    finally:
        for worker in busy:
            worker.stop()


@contextmanager
def _ctrl_c_held() -> Iterator[None]:
    """A worker started in the block inherits a blocked Ctrl-C, so that its imports are not interrupted."""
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
    threading.Thread(target=_exit_after, args=[multiprocessing.parent_process()], daemon=True).start()
    with suppress(EOFError, ConnectionError):
        while True:
            try:
                line.send(describe_file(line.recv(), plan, lambda *seconds: line.send(seconds)))
            except EarwitnessError as error:
                line.send(error)


def _exit_after(parent: multiprocessing.Process) -> None:
    """A parent that is killed cannot stop its workers, and they would race the next run."""
    parent.join()
    os._exit(1)


def run_on_ray(jobs: Sequence[Job], plan: Plan, address: str) -> Generator[JobResult, None, None]:
    """Each task gets one thread, and `plan.threads` limits the tasks in flight."""
    ray = _connect(address)
    try:
        task = ray.remote(num_cpus=1, max_retries=RETRIES)(_describe_on_node)
        shared, waiting, running = ray.put(replace(plan, threads=1)), iter(jobs), dict[Any, Job]()
        while True:
            for job in islice(waiting, (plan.threads or MOST_QUEUED) - len(running)):
                running[task.remote(job, shared, Path.cwd())] = job
            if not running:
                return
            ray.wait(list(running))
            for reference in ray.wait(list(running), num_returns=len(running), timeout=0)[0]:
                yield _result(ray, reference, running.pop(reference))
    finally:
        ray.shutdown()


def _connect(address: str) -> Any:
    # Ray would start a node of its own, which asks cloud metadata services where it is.
    if address == "local":
        raise UsageError("--ray takes a running cluster, not local; without --ray, the work is done here")
    with needs_extra("cluster", "--ray"):
        import ray
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except Exception as error:  # Ray raises bare Exceptions too
        cause = str(error).partition("\n")[0]
        raise EarwitnessError(f"--ray {address}: cannot connect: {cause}") from error
    return ray


def _result(ray: Any, reference: Any, job: Job) -> JobResult:
    try:
        return ray.get(reference)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, EarwitnessError):
            raise error.cause from None
        raise EarwitnessError(f"a Ray worker cannot run earwitness: {error.cause!r}") from error
    except ray.exceptions.RayError:
        return JobResult.crashed(job)


def _describe_on_node(job: Job, plan: Plan, working_folder: Path) -> JobResult:
    """Paths may be relative to the user's `working_folder`, which a node needs only if they are."""
    has_folder, folder = os.access(working_folder, os.X_OK), working_folder / plan.destination.folder
    with TemporaryDirectory() as empty, chdir(working_folder if has_folder else empty):
        if not folder.is_dir():
            raise EarwitnessError(f"{folder}: a Ray node does not see this folder; share it")
        if plan.driver.key() != plan.key:
            raise EarwitnessError("a Ray node has another version of earwitness or of a model than this one")
        return describe_file(job, plan)
