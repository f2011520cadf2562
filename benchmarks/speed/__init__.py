"""The speed benchmarks. Each has jobs, which run in a contender's process, and a function that makes the rows."""

from benchmarks.speed import steps, storage, wait

BENCHMARKS = {
    "steps": steps.compare,
    "storage": storage.compare,
    "wait": wait.compare,
}

JOBS = {job.__name__: job for job in (steps.steps, storage.storage, wait.wait)}
