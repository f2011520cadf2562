import copy
import json
import random
import uuid

import pytest

from signoff.core.errors import UsageError
from signoff.core.masking import add_detector, mask, mask_clipped

PEM = "-----BEGIN RSA PRIVATE KEY-----\nMIIEow+IBAAKCAQ/EA\nb3BlbnNzaC1rZXk=\n-----END RSA PRIVATE KEY-----"
MASKED = {
    "请发给13812345678或li@example.com谢谢": "请发给138****5678或l***@example.com谢谢",
    "+86 138-1234-5678": "+86 138****5678",
    "１３８１２３４５６７８，好": "138****5678，好",
    "**13812345678**,13912345678": "**138****5678**,139****5678",
    "(415) 555-2671 or 1-415-555-2671": "415****2671 or 1-415****2671",
    "+44 20 7946 0958": "+****0958",
    "座机010-12345678": "座机010****5678",
    "my phone is 4155552671.": "my phone is ****2671.",
    "josé.garcía+x@mail.example.es": "j***@mail.example.es",
    "?to=li%40example.com": "?to=l***%40example.com",
    "13812345678@qq.com": "1***@qq.com",
    "4111 1111 1111 1111 123": "****1111 123",
    "2026 4111 1111 1111 1111": "2026 ****1111",
    "卡号6222021234567890128": "卡号****0128",
    "3782-822463-10005": "****0005",
    "身份证11010519491231002X。": "身份证****002x。",
    "078-05-1120": "****1120",
    "key sk-proj-Ab3dEf6hIj9kLm2nOp5q.": "key ***.",
    "AKIAIOSFODNN7EXAMPLE": "***",
    "Authorization: Bearer abc.def-123": "Authorization: Bearer ***",
    "DB_PASSWORD=hunter2 next": "DB_PASSWORD=*** next",
    "密码是abc123，谢谢": "密码是***，谢谢",
    "my password is hunter2": "my password is ***",
    '{"apiKey": "two \\" words", "n": 1}': '{"apiKey": "***", "n": 1}',
    '{"password": 1234, "to": 13812345678}': '{"password": "***", "to": "138****5678"}',
    "Cookie: theme=dark; sid=abc": "Cookie: ***",
    "postgresql://ann:p4ss@db.example.com/shop": "postgresql://ann:***@db.example.com/shop",
    PEM: "-----BEGIN RSA PRIVATE KEY-----***-----END RSA PRIVATE KEY-----",
}
HARMLESS = [
    "550e8400-e29b-41d4-a716-13812345678a 41111111-1111-1111-8111-138123456780",
    "1767225600000 1767225600 1767225600.123456",
    "2026-01-02 2026-01-02T10:11:12.123456+08:00 01/02/2026 20260102101112",
    "$1,381,234.56 ¥13812345678.50 0.13812345678 +1234567.89",
    "order 202601021234567890, #W2378156, 112-1234567-1234567, ORD-2026-000123, 4111111111111112",
    "req_a13812345678bcde req_4111111111111111 call_ab13812345678cdef0123456",
    "+2026-01-02 is a line of a diff; hf_hub_download_url",
    "192.168.100.200 react@18.2.0 logo@2x.png",
    'the bearer of a task-force-for-everything; the password is wrong; {"max_tokens": 100, "token": null}',
    "请看\\u8bf7 C:\\users\\new",
]


@pytest.mark.parametrize("text", MASKED)
def test_personal_data_is_masked_once_and_for_all(text):
    assert mask(text) == MASKED[text]
    assert mask(MASKED[text]) == MASKED[text]


@pytest.mark.parametrize("text", MASKED)
def test_json_text_is_masked_and_stays_json(text):
    assert json.loads(mask(json.dumps(f"给\n{text}\t给"))) == f"给\n{MASKED[text]}\t给"


@pytest.mark.parametrize("text", HARMLESS)
def test_ids_dates_prices_and_order_numbers_are_left_alone(text):
    assert mask(text) == text


def test_random_ids_are_left_alone():
    rng = random.Random(1)
    for _ in range(3000):
        digits = "".join(rng.choices("0123456789" * 4 + "abcdef", k=32))
        text = f"{uuid.UUID(digits)} req_{digits[:16]} call_{digits[:24]}"
        assert mask(text) == text


def test_nested_data_keeps_its_structure_and_is_not_changed():
    data = {
        "to": [{"mobile": 13812345678, "phone": "4155552671"}, ("li@example.com", None, True)],
        "paid": {"lu@example.com": 12.5, "li@example.com": 4111111111111111},
        "password": 1234,
        "X-Api-Key": ["abc"],
        "input_tokens": 1767225600000,
    }
    before = copy.deepcopy(data)
    assert mask(data) == {
        "to": [{"mobile": "138****5678", "phone": "****2671"}, ("l***@example.com", None, True)],
        "paid": {"l***@example.com": 12.5, "l***@example.com (2)": "****1111"},
        "password": "***",
        "X-Api-Key": ["***"],
        "input_tokens": 1767225600000,
    }
    assert data == before


def test_masking_a_mixture_twice_changes_nothing_more():
    rng = random.Random(2)
    for _ in range(1000):
        once = mask(rng.choice([" ", ", ", "\n", "和"]).join(rng.choices([*MASKED, *HARMLESS], k=4)))
        assert mask(once) == once


@pytest.mark.parametrize("value", ["13812345678", "liming@example.com", "4111 1111 1111 1111", PEM])
def test_a_value_across_the_cut_does_not_leak(value):
    text = f"see {value} " + "and so on " * 1000
    for limit in range(4, len(value) + 5):
        shown, _, note = mask_clipped(text, limit).partition(" [… ")
        assert mask(text).startswith(shown)
        assert "left out" in note


def test_users_can_add_a_detector():
    remove = add_detector(r"EMP-(?P<value>\d{4})", validator=lambda number: number != "0000", replacement="####")
    try:
        assert mask({"who": "工号EMP-1234, EMP-0000"}) == {"who": "工号EMP-####, EMP-0000"}
    finally:
        remove()
    assert mask("EMP-1234") == "EMP-1234"
    with pytest.raises(UsageError, match="not a regular expression"):
        add_detector("(")


def test_a_labelled_number_is_masked_right_beside_an_address():
    assert "5551234567" not in mask("tel: 5551234567或张三@example.com")
