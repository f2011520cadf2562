import pytest

from signoff.core.errors import ToolError
from signoff.tools.calculator import calculator


@pytest.mark.parametrize(
    ("expression", "result"),
    [
        ("0.1 + 0.2", "0.3"),
        ("19.99 * 3 * (1 - 0.15)", "50.9745"),
        ("round(2.675, 2) + round(0.5)", "3.68"),
        ("12345678901234567890.12 + 0.01", "12345678901234567890.13"),
        ("2 * 2^100", str(2**101)),
        ("（３＋４）×５÷2", "17.5"),
        ("-7 // 2 + mod(-7, 2) + ceil(1.2)", "-1"),
        ("max(1, sqrt(16), abs(-3)) * 25", "100"),
        ("2 / 3", "about 0.66666666666666666667"),
        ("round(2 / 3, 2)", "0.67"),
        ("2 ^ 1000", "about 1.0715086071862673209e+301"),
    ],
)
def test_arithmetic_is_exact_or_says_that_it_is_rounded(expression, result):
    assert calculator(expression) == result


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("1 / 0", "zero"),
        ("9 ** 9 ** 9 ** 9", "out of range"),
        ("1e999999999", "out of range"),
        ("sqrt(-1)", "not defined"),
        ("ln(0)", "not defined"),
        ("200 * 15% + 3", "15% is 0.15"),
        ("1,234.50 + 1", "thousands separators"),
        ("2²", "Cannot read"),
        ("len('abc')", "Cannot read"),
        ("", "Cannot read"),
        ("-" * 1990 + "1", "in parts"),
        ("1+" * 2000 + "1", "in parts"),
    ],
    ids=lambda text: text[:20],
)
def test_anything_else_is_refused_with_its_cause(expression, cause):
    with pytest.raises(ToolError, match=cause):
        calculator(expression)
