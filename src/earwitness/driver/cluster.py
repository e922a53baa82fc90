"""The same per-file function on Ray. Every node must see the inputs and outputs at the same paths."""

import logging
import os
from collections.abc import Generator, Sequence
from contextlib import chdir
from dataclasses import replace
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from earwitness.driver.work import JobResult, Plan, describe_file
from earwitness.errors import EarwitnessError, UsageError, needs_extra
from earwitness.store.inputs import Job

RETRIES = 3
MOST_QUEUED = 10_000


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
