"""The quick forms of `python -m benchmarks.evidence`."""

import os

import pytest

from benchmarks import airline
from benchmarks.evidence import kills, races, replay
from benchmarks.evidence.findings import Setting

pytestmark = [pytest.mark.evidence, pytest.mark.timeout(600)]


@pytest.fixture
def figures(db, tmp_path):
    """Runs a harness, and returns what it counted if it saw no violation."""

    def run(harness):
        findings = harness(Setting(tmp_path, db, quick=True))
        assert not findings.violations, str(findings)
        return findings.figures

    return run


def test_no_kill_repeats_an_effect_loses_a_decision_or_strands_a_thread(figures):
    counted = figures(kills.run)
    assert counted["kills"] >= 100
    for boundary in ("before effect", "after effect", "before write", "inside write", "after write", "after model"):
        assert counted[f"kills {boundary}"], boundary


def test_the_kills_do_repeat_effects_once_the_claim_is_taken_out(figures):
    counted = figures(kills.run_without_claim)
    assert counted["duplicates caught"] == counted["kills after an effect that had no claim"] == 12


def test_one_rival_wins_each_race_and_no_lock_gets_in_the_way(figures):
    counted = figures(races.run)
    assert counted["races"] == races.QUICK_RACES
    assert counted["rounds of 16 processes starting together"] == 1
    assert counted["threads free at the first try after their holder's kill"] == 1


@pytest.mark.skipif(not airline.DATA.exists() and not os.environ.get("CI"), reason=airline.ABSENT)
def test_the_recorded_airline_conversations_replay_exactly(figures):
    counted = figures(replay.run)
    plain = [counted[f"plain: {name}"] for name in ("conversations", "tool calls", "requests for a sign-off")]
    assert plain == [100, 577, 152]
    assert counted["fresh agents: conversations"] == replay.QUICK_SAMPLE
