"""Each way of using Signoff at its usual size and at ten times that. None may grow faster than its job."""

from collections.abc import Iterator

from benchmarks.speed.bench import Bench, Figures, Job
from benchmarks.speed.scale import resume
from benchmarks.speed.script import prose, task
from benchmarks.speed.startup import command_line
from benchmarks.speed.table import Row, times
from benchmarks.speed.trial import SIGNOFF, Trial, expect

MAX_GROWTH = 12
"""Ten, with a fifth on top for noise."""


async def invoke(trial: Trial, steps: int) -> Figures:
    with trial.signoff() as agent:
        agent.invoke(task(read=1))
        with trial.measure(reply=steps + 1, read=steps, route=1, check=1) as clock:
            agent.invoke(task(read=steps))
    return {"wall": clock.wall}


async def raw_graph(trial: Trial, steps: int) -> Figures:
    with trial.signoff() as agent:
        await agent.ainvoke(task(read=1))
        with trial.measure(reply=steps + 1, read=steps, route=1, check=1) as clock:
            await agent.graph.ainvoke({"messages": [task(read=steps)]}, {"configurable": {"thread_id": "raw"}})
    return {"wall": clock.wall}


async def stream(trial: Trial, chunks: int) -> Figures:
    with trial.signoff() as agent:
        await agent.ainvoke(task(read=1))
        with trial.measure(reply=2, read=1, route=1, check=1) as clock:
            tokens = [event async for event in agent.astream(task(read=1, chunks=chunks)) if event.name == "token"]
    expect("tokens", len(tokens), chunks)
    return {"wall": clock.wall}


async def masking(trial: Trial, kilobytes: int) -> Figures:
    from signoff.core.masking import mask

    lines = (
        f"{prose(930)} Order 2024-{n:06} for user{n}@example.com, (415) 555-2671, $18.50." for n in range(kilobytes)
    )
    text = "\n".join(lines)
    with trial.measure() as clock:
        masked = mask(text)
    expect("what is left unmasked", [each for each in ("user0@example.com", "555-2671") if each in masked], [])
    return {"wall": clock.wall}


async def search_files(trial: Trial, files: int) -> Figures:
    return _search(trial, "search_files", files)


async def search_docs(trial: Trial, files: int) -> Figures:
    return _search(trial, "search_docs", files)


def _search(trial: Trial, tool: str, files: int) -> Figures:
    from signoff.tools.workspace import Workspace

    for number in range(files):
        path = trial.folder / f"part-{number // 50}" / f"note-{number}.md"
        path.parent.mkdir(exist_ok=True)
        path.write_text(prose(4000))
    path.write_text("The refund policy allows thirty days.")
    search = getattr(Workspace(trial.folder), tool)
    with trial.measure() as clock:
        found = search("refund policy")
    expect("the passage was found", "thirty days" in found, True)
    return {"wall": clock.wall}


USUAL: list[tuple[str, Job, int, str]] = [
    ("`invoke`", invoke, 20, "steps"),
    ("`astream`", stream, 2000, "chunks"),
    ("`aresume`", resume, 100, "messages"),
    ("`graph.ainvoke`", raw_graph, 20, "steps"),
    ("Masking", masking, 100, "KB"),
    ("`search_files`", search_files, 200, "files of 4 KB"),
    ("`search_docs`", search_docs, 200, "files of 4 KB"),
    ("`signoff pending`", command_line, 100, "requests"),
]


def compare(bench: Bench) -> Iterator[Row]:
    with bench.field(SIGNOFF) as field:
        for name, job, usual, unit in USUAL:
            size, rounds = bench.size(usual, usual // 10), 1 if job is resume else bench.size(3)  # it repeats itself
            field.once(job, size)
            small, large = (field.rounds(rounds, job, each)[SIGNOFF]["wall"] for each in (size, 10 * size))
            yield times(f"{name}: {10 * size:,} {unit}, against {size:,}", large, small, "ms", at_most=MAX_GROWTH)
