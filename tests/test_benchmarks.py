"""The speed benchmarks at tiny sizes, untimed: every contender must really do the work that it is timed on."""

import json
import zlib

import pytest

from benchmarks.airline import ABSENT, DATA
from benchmarks.speed import JOBS
from benchmarks.speed.bench import QUIET, Bench
from benchmarks.speed.script import CHUNK, prose, task
from benchmarks.speed.server import serving
from benchmarks.speed.table import amount, less, times
from benchmarks.speed.trial import AGENTS_SDK, AUDITED, CONTENDERS, CREATE_AGENT, SIGNOFF, Trial

pytestmark = pytest.mark.evidence


@pytest.fixture(scope="module")
def url():
    pytest.importorskip("agents", reason="needs the dependency group `peers`")
    pytest.importorskip("langchain.agents", reason="needs the dependency group `peers`")
    with serving() as url:
        yield url


@pytest.fixture
def trial_of(url, tmp_path, monkeypatch):
    for name, value in {**QUIET, "OPENAI_BASE_URL": url}.items():
        monkeypatch.setenv(name, value)
    return lambda contender: Trial(contender, url, tmp_path)


@pytest.mark.parametrize("contender", CONTENDERS)
async def test_each_contender_makes_every_call_and_stores_the_thread(trial_of, contender):
    trial = trial_of(contender)
    async with trial.open() as turn:
        with trial.measure(reply=4, read=3, route=1, check=1):
            assert len(await turn(task(read=3, chunks=10), "t")) == 10 * CHUNK
    async with trial.open() as turn:
        with trial.measure(reply=1, route=1):
            await turn(task(), "t")
    assert trial.tally["reply tokens"] > 3 * 1024 / 4, "a new agent must send the three stored results again"


async def test_the_audited_contender_logs_each_tool_call(trial_of, tmp_path):
    async with trial_of(AUDITED).open() as turn:
        await turn(task(read=3), "t")
    entries = [json.loads(line) for line in (tmp_path / "audit.jsonl").read_text().splitlines()]
    assert sum("read_page" in entry.values() for entry in entries) >= 3


async def test_a_measurement_fails_when_a_call_is_missing(trial_of):
    trial = trial_of(SIGNOFF)
    async with trial.open() as turn:
        with pytest.raises(AssertionError, match="signoff's calls"), trial.measure(reply=4, read=3, route=1, check=1):
            await turn(task(read=2), "t")


@pytest.mark.skipif(not DATA.exists(), reason=ABSENT)
@pytest.mark.parametrize("contender", [SIGNOFF, CREATE_AGENT])
async def test_an_airline_conversation_is_replayed_as_recorded(trial_of, contender):
    figures = await JOBS["airline"](trial_of(contender), 0, 100, 0)
    assert figures["conversations"] == 1
    assert (figures["route"] > 0, figures["check"] > 0) == (contender == SIGNOFF,) * 2


TINY = {"storage": (2,), "wait": (0,), "concurrent": (3, True), "pending": (7, 3), "resume": (6, 3), "stream": (5,)}


@pytest.mark.parametrize("job", [job for job in JOBS if job not in ("airline", "steps")])
async def test_each_job_passes_its_own_checks(trial_of, job):
    figures = await JOBS[job](trial_of(SIGNOFF), *TINY.get(job, (2,)))
    assert min(figures.values()) > 0


def test_contenders_take_turns_in_processes_of_their_own(url):
    with Bench(url, quick=True).field(SIGNOFF, AGENTS_SDK) as field:
        runs = field.in_turn(JOBS["storage"], [(1,), (30,)])
    assert list(runs) == [SIGNOFF, AGENTS_SDK]
    assert all(short["kept"] < long["kept"] for short, long in runs.values())


def test_the_text_does_not_compress_trivially():
    text = "".join(prose(1024) for _ in range(100)).encode()
    assert len(zlib.compress(text, 9)) > len(text) / 2


def test_a_row_says_whether_its_target_was_met():
    met = [less("", 1, 2, "ms", by=2), times("", 2, 1, "ms", at_least=2), amount("", 50, "ms", at_most=50)]
    missed = [less("", 1, 1.9, "ms", by=2), times("", 1.2, 1, "ms", at_most=1.15), amount("", 51, "ms", at_most=50)]
    assert [row.markdown(judged=True).split()[-2] for row in met + missed] == ["met"] * 3 + ["MISSED"] * 3
