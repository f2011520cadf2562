"""`pytest -p tests.no_skips` fails a test that skips. CI provides every server, so a skip there hides a gap."""

import pytest


def _fail_if_skipped(report):
    if report.skipped:
        report.outcome, report.longrepr = "failed", f"Skipped: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _fail_if_skipped((yield))
