"""The same per-file function on Ray. Every node must see the inputs and outputs at the same paths."""

import logging
from collections.abc import Generator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

from earwitness.driver.keys import Keys, model_paths
from earwitness.driver.work import JobResult, Plan, describe_file
from earwitness.errors import EarwitnessError, UsageError, needs_extra
from earwitness.settings import Settings
from earwitness.store.inputs import Job

RETRIES = 3
MOST_QUEUED = 10_000


def run_on_ray(
    jobs: Sequence[Job], plan: Plan, address: str, workers: int | None
) -> Generator[JobResult, None, None]:
    ray = _connect(address)
    try:
        task = ray.remote(num_cpus=1, max_retries=RETRIES)(_describe_on_node)
        shared, waiting = ray.put(_absolute(plan)), iter(jobs)
        running: dict[Any, Job] = {}
        while True:
            for job in islice(waiting, (workers or MOST_QUEUED) - len(running)):
                running[task.remote(_absolute_job(job), shared)] = job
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
        raise UsageError(
            "--ray takes a running cluster, not local; without --ray, this machine does the work"
        )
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
        return replace(ray.get(reference), job=job)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, EarwitnessError):
            raise error.cause from None
        raise EarwitnessError(f"a Ray worker cannot run earwitness: {error.cause!r}") from error
    except ray.exceptions.RayError:
        return JobResult.crashed(job)


def _absolute(plan: Plan) -> Plan:
    """Make paths absolute, as a worker has another working folder."""
    models: dict[str, Any] = {
        field: path.absolute() if field == "sounds" else str(path.absolute())
        for field, path in model_paths(plan.settings).items()
    }
    destination = plan.destination.absolute()
    return replace(plan, settings=replace(plan.settings, **models), destination=destination, threads=1)


def _absolute_job(job: Job) -> Job:
    return replace(job, source=job.source.absolute(), later_parts=tuple(map(_absolute_job, job.later_parts)))


def _describe_on_node(job: Job, plan: Plan) -> JobResult:
    _check_node(plan.destination.folder, plan.settings, plan.key)
    return describe_file(job, plan)


@lru_cache(maxsize=1)
def _check_node(folder: Path, settings: Settings, key: str) -> None:
    if not folder.is_dir():
        raise EarwitnessError(f"{folder}: a Ray node does not see this folder; share it")
    if Keys(settings).of() != key:
        raise EarwitnessError("a Ray node has another version of earwitness or of a model than this machine")
