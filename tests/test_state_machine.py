"""The quick form of the state machine in `benchmarks/evidence/machine.py`."""

from benchmarks.evidence import machine
from benchmarks.evidence.findings import Setting


def test_an_erratic_model_approver_and_user_break_no_promise(db, tmp_path):
    findings = machine.run(Setting(tmp_path, db, quick=True))
    assert not findings.violations, str(findings)
    assert findings.figures["effects"] and findings.figures["decisions: reject"]
