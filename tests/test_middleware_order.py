import runpy
from pathlib import Path


def test_swapping_two_layers_changes_what_the_audit_records_but_not_its_masking(capsys):
    runpy.run_path(str(Path(__file__).parent.parent / "examples" / "middleware_order.py"))
    assert capsys.readouterr().out.splitlines() == [
        "[Audit, CapLimit] records {'phone': '138****5678', 'limit': 500} -> 20 orders",
        "[CapLimit, Audit] records {'phone': '138****5678', 'limit': 20} -> 20 orders",
    ]
