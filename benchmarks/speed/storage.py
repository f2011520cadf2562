"""What a long run leaves on disk."""

from collections.abc import Iterator

from benchmarks.speed.bench import Bench, Figures
from benchmarks.speed.script import task
from benchmarks.speed.table import Row, amount, less, times
from benchmarks.speed.trial import AGENTS_SDK, CREATE_AGENT, SIGNOFF, Trial, expect


async def storage(trial: Trial, count: int) -> Figures:
    async with trial.open() as turn:
        with trial.measure(reply=count + 1, read=count, route=1, check=1):
            await turn(task(read=count), "thread")
    figures = {"kept": trial.megabytes()}
    if trial.contender == SIGNOFF:
        from signoff import Records

        with Records(trial.db) as records:
            records.prune()
            expect("messages after pruning", len(records.history("thread")), 2 * count + 2)
        figures["pruned"] = trial.megabytes()
    return figures


def compare(bench: Bench) -> Iterator[Row]:
    count = bench.size(200, 20)
    with bench.field(SIGNOFF) as field:
        ours, doubled = (field.once(storage, size)[SIGNOFF] for size in (count, 2 * count))
    yield amount(f"Stored at {count} steps, every checkpoint kept", ours["kept"], "MB", at_most=1.8)
    yield times(f"Stored at {2 * count} steps, against {count}", doubled["kept"], ours["kept"], "MB", at_most=2.2)
    yield amount(f"Stored at {count} steps, after `prune()`", ours["pruned"], "MB", at_most=0.4)
    with bench.field(AGENTS_SDK, CREATE_AGENT) as field:
        peers = field.once(storage, count)
    yield times(f"Stored at {count} steps, against the Agents SDK", ours["kept"], peers[AGENTS_SDK]["kept"], "MB")
    yield less(f"Stored at {count} steps, against `create_agent`", ours["kept"], peers[CREATE_AGENT]["kept"], "MB")
