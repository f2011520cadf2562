"""The speed benchmarks. Each has jobs, which run in a contender's process, and a function that makes the rows."""

from benchmarks.speed import airline, concurrent, scale, startup, steps, storage, wait, wide
from benchmarks.speed.bench import Job

BENCHMARKS = {
    "steps": steps.compare,
    "storage": storage.compare,
    "wait": wait.compare,
    "airline": airline.compare,
    "concurrent": concurrent.compare,
    "scale": scale.compare,
    "startup": startup.compare,
    "wide": wide.compare,
}

_JOBS: list[Job] = [steps.steps, storage.storage, wait.wait, airline.airline, concurrent.concurrent, scale.pending]
_JOBS += [startup.startup, *(job for _, job, _, _ in wide.USUAL)]
JOBS = {job.__name__: job for job in _JOBS}
