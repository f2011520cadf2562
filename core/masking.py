"""Finds personal data and secrets, in Chinese and English text and in nested JSON, and masks them."""

import functools
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from signoff.core.errors import UsageError

T = TypeVar("T")
Finding = tuple[int, int, str]
"""Start, end and replacement."""

HIDDEN = "***"
_EXCERPT_LOOKAHEAD = 300
_LOOKAHEAD = 2048  # how far past a cut a value is followed


@dataclass(frozen=True)
class _Detector:
    pattern: re.Pattern[str]
    """A group named `value` narrows what is replaced."""
    replacement: str | Callable[[str], str] = HIDDEN
    validator: Callable[[str], bool] | None = None
    hints: tuple[str, ...] = ("",)
    """The pattern is tried only on text that holds one of these, which is much quicker to find out."""

    def find(self, text: str, start: int, end: int) -> Iterator[Finding]:
        group = "value" if "value" in self.pattern.groupindex else 0
        while start < end and (match := self.pattern.search(text, start, end)):
            start = match.start() + 1  # a true value may begin inside a false one
            if (value := match[group]) and (self.validator is None or self.validator(value)):
                start = match.end()
                yield *match.span(group), self.replacement(value) if callable(self.replacement) else self.replacement


def _digits(text: str) -> str:
    return re.sub(r"[^0-9x]", "", text)


def _is_card(text: str) -> bool:
    digits = _digits(text)
    issued = re.fullmatch(r"3[0678]\d{12}|3[47]\d{13}|(?:2[2-7]|35|5\d)\d{14}|[46]\d{15,18}", digits)
    luhn = sum(sum(divmod(int(digit) * (1 + place % 2), 10)) for place, digit in enumerate(reversed(digits)))
    return bool(issued) and luhn % 10 == 0


def _is_no_date_or_decimal(text: str) -> bool:
    return text.count(".") != 1 and not re.search(r"(?<![\d-])(?:19|20)\d\d-[01]\d-[0-3]\d", text)


def _last_four(text: str) -> str:
    return f"****{_digits(text)[-4:]}"


def _phone(text: str) -> str:
    digits = _digits(text)
    return f"{digits[:3] if len(digits) > 9 else ''}****{digits[-4:]}"


def _number(pattern: str, *rest: Any) -> _Detector:
    """Digits that are no part of a longer number. `\\b` would not do, since Chinese characters are letters."""
    return _Detector(re.compile(rf"(?<!\d)(?<!\b0\.)(?:{pattern})(?!\d|\.(?:[1-9]|0\d)\d?(?!\d))"), *rest)


# The built-in patterns read lower-case text, and their repeats are bounded or possessive, so time stays linear.
_SECRET_NAME = (
    r"pass(?:word|wd|phrase|code)|pwd|secret|token|credentials?|authorization|cookie|cvv|cvc|密码|密钥|口令|令牌"
    r"|(?:api|access|secret|private|signing|encryption)[ _-]?key"
)
_SECRET_HINTS = ("pass", "pwd", "secret", "token", "credential", "authoriz", "cookie", "cv", "key", "密", "令")
_PERSONAL_NAME = r"phone|mobile|tel|fax|ssn|social[ _]security|passport|电话|手机|身份证|护照"
_PERSONAL_HINTS = ("phone", "mobile", "tel", "fax", "ssn", "social", "passport", "电话", "手机", "身份证", "护照")
_KEY_PREFIXES = ("sk-", "sk_", "rk_live_", "ghp_", "gho_", "ghs_", "ghu_", "github_pat_", "glpat-", "xoxb-", "xoxp-",
                 "whsec_", "lsv2_", "gsk_", "xai-", "hf_", "aiza")  # fmt: skip
_NUMBER_SUFFIX = r"(?:[ _-]?(?:number|no|号码|号))?"
_ASSIGNED = r"""(?:\\{0,7}["'])?[ \t]{0,9}(?:[:=]=?|是|为)[ \t]{0,9}"""
_LOCAL_PART = r"[a-z0-9._%+\u00c0-\u024f\u0400-\u04ff-]"

_SECRET_KEY = re.compile(rf"(?:{_SECRET_NAME})s?$(?<!tokens)")
_PERSONAL_KEY = re.compile(rf"(?:{_PERSONAL_NAME})(?<![a-z]tel)s?{_NUMBER_SUFFIX}$")
_WORDS = (
    _Detector(
        re.compile(r"-----begin [a-z ]{0,20}private key[a-z ]{0,9}-----(?P<value>(?:[^\"'-]++|-(?!----))*+)"),
        hints=("private key",),
    ),
    _Detector(re.compile(r"://[^\s:/@]{0,99}:(?P<value>[^\s/\"']{1,200})@"), hints=("@",)),
    _Detector(re.compile(r"cookie: (?P<value>[\w-]{1,99}=[^\r\n\"'\\]*+)"), hints=("cookie: ",)),
    _Detector(
        re.compile(r"(?:bearer|authorization: (?:basic|token)) (?P<value>[a-z0-9._~+/=-]{6,}+)"),
        validator=lambda token: len(token) > 19 or not token.rstrip(".").isalpha(),
        hints=("bearer ", "authorization: "),
    ),
    _Detector(
        re.compile(
            rf"""(?:{_SECRET_NAME}){_ASSIGNED}(?:(?P<quote>\\{{0,7}}["'])|(?!(?:null|none|true|false|bearer|basic)\b))"""
            r"""(?P<value>(?(quote)(?:(?!(?P=quote))(?:\\{3}"|\\.|.))*+|(?![\[{])[^\s"'\\,;&)}\u3000-\u9fff]++))"""
        ),
        hints=_SECRET_HINTS,
    ),
    _Detector(
        re.compile(r"password is (?P<value>[^\s\"'\\]{4,99})"),
        validator=lambda word: not word.rstrip(".,;:!?").isalpha(),
        hints=("password is ",),
    ),
    _Detector(
        re.compile(rf"(?<![a-z0-9])(?:{'|'.join(_KEY_PREFIXES)})[a-z0-9_-]{{12,}}+"),
        validator=lambda key: not re.fullmatch(r"(?:[a-z]{1,11}[_-])+[a-z]{1,11}", key[:99]),  # words, not a key
        hints=_KEY_PREFIXES,
    ),
    _Detector(re.compile(r"a(?<![a-z0-9]a)[ks]ia[a-z0-9]{16}(?![a-z0-9])"), hints=("akia", "asia")),
    _Detector(re.compile(r"eyj(?<![a-z0-9]eyj)[a-z0-9_-]{16,}+(?:\.[a-z0-9_-]++){0,4}"), hints=("eyj",)),
    _Detector(
        re.compile(
            rf"(?P<value>(?<!{_LOCAL_PART})(?:[a-z0-9._+\u00c0-\u024f\u0400-\u04ff-]|%(?!40))++|[\u4e00-\u9fff]{{1,4}})"
            r"(?=(?:@|%40)(?:[a-z0-9\u00c0-\u024f-]{1,63}+\.){1,8}(?!png|jpg)[a-z]{2})"
        ),
        lambda name: name[0] + HIDDEN if len(name) > 1 else HIDDEN,
        hints=("@", "%40"),
    ),
)
_NUMBERS = (
    _number(r"[1-8]\d{5} ?(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01]) ?\d{3}[\dx]", _last_four),
    _number(r"\d{14,19}|\d{4}(?P<gap>[ -])(?:\d{4}(?P=gap)){3}\d{3}", _last_four, _is_card),
    _number(r"\d{4}(?P<gap>[ .-])(?:\d{4}(?P=gap)\d{4}(?P=gap)\d{4}|\d{6}(?P=gap)\d{4,5})", _last_four, _is_card),
    _number(r"(?:(?:\+|00)?86[ -]?)?(?P<value>1[3-9]\d[ .-]?\d{4}[ .-]?\d{4})", _phone),
    _number(r"(?<!\d-)(?!000|666)\d{3}-\d\d-\d{4}(?!-\d)", _last_four),
    _number(r"\+[1-9](?:[ ().-]{0,2}\d){7,14}", lambda text: "+" + _last_four(text), _is_no_date_or_decimal),
    _number(r"(?:\([2-9]\d\d\) ?|(?<!\d\d-)[2-9]\d\d[ .-])\d{3}[ .-]\d{4}(?!-\d)", _phone),
    _number(r"(?<!\d[:-])(?:\(0[1-9]\d{1,3}\) ?|0[1-9]\d{1,3}[ -])\d{3,4}[ -]?\d{3,4}(?!-\d)", _phone),
)
_LABELLED_NUMBER = _Detector(
    re.compile(
        rf"(?:{_PERSONAL_NAME})(?<![a-z]tel){_NUMBER_SUFFIX}(?:{_ASSIGNED}| is | )?(?:\\{{0,7}}[\"'])?"
        r"(?P<value>[a-z]{0,2}\d(?:[ -]?\d){6,17}+)(?!\d)"
    ),
    _last_four,
    _is_no_date_or_decimal,
    _PERSONAL_HINTS,
)
_added: list[_Detector] = []

_DIGIT_RUN = re.compile(r"[0-9+(][0-9 ().+-]{9,}")
_IDENTIFIER = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?:req|call)_[0-9a-f]{16,}|[0-9a-f]{20,}")
_JSON_KEY_END = re.compile(r'(\\*"): ?$')
_ESCAPED_LETTERS = re.compile(r"(?<!\\)(?:\\++u(?!00[01]|002[27]|005c|d[89a-f])[0-9a-f]{4})++", re.IGNORECASE)
_ESCAPE = re.compile(r"\\(?<!\\\\)\\*+(?:[nrtbf]|u[0-9a-fA-F]{4}|x[0-9a-f]{2})")
_LOOKALIKES = re.compile("[\uff01-\uff5e\u3000\u00a0\u202f\u2010-\u2015\u2212İ]")
_PLAIN = {chr(code): chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)} | dict.fromkeys("\u3000\u00a0\u202f", " ")
_PLAIN["İ"] = "I"  # the one letter whose lower case is longer


def add_detector(
    pattern: str | re.Pattern[str],
    *,
    validator: Callable[[str], bool] | None = None,
    replacement: str | Callable[[str], str] = HIDDEN,
) -> Callable[[], None]:
    """Masks matches of `pattern` (or of its group `value`) in this process. Returns a function that undoes it."""
    try:
        detector = _Detector(re.compile(pattern), replacement, validator)
    except re.error as error:
        raise UsageError(f"{pattern!r} is not a regular expression: {error}.") from None
    _added.append(detector)
    return lambda: _added.remove(detector)


def mask(value: T) -> T:
    """Returns text, or a copy of nested data, with its personal data masked. A masked number becomes text."""
    return cast(T, _mask_value(value, ""))


def mask_clipped(text: str, limit: int) -> str:
    """Masks about the first `limit` characters, and says how many follow. The work depends on `limit` alone."""
    if len(text) <= limit:
        return mask(text)
    start = _unescaped(text[: limit + _LOOKAHEAD])
    shown = _replaced(start, _findings(start), len(_unescaped(text[:limit])))
    return f"{shown} [… {len(text) - limit:,} characters left out …]"


def excerpt(text: str, limit: int) -> str:
    """The start of a text, unmasked. It never ends in or just after a value, which masking could then miss."""
    if len(text) <= limit:
        return text
    found = _findings(text[: limit + _EXCERPT_LOOKAHEAD])
    return text[: min([limit, *(start for start, end, _ in found if start < limit < end + 80)])] + "…"


def _mask_value(value: Any, key: str) -> Any:
    if isinstance(value, Mapping):
        masked: dict[Any, Any] = {}
        for name, item in value.items():
            shown = _mask_value(name, "")
            if shown in masked:  # two keys can look alike once masked
                shown = f"{shown} ({len(masked) + 1})"
            masked[shown] = _mask_value(item, str(name)[-40:].lower())
        return masked
    if isinstance(value, list | tuple):
        items = [_mask_value(item, key) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, bool) or not isinstance(value, str | int | float) or value == "":
        return value
    if _SECRET_KEY.search(key):
        return HIDDEN
    if isinstance(value, str):
        text = value
    elif 1e6 <= abs(value) < 1e20 and value == int(value):
        text = str(int(value))
    else:
        return value
    plain = _unescaped(text)
    if findings := _remembered_findings(plain, tuple(_added)) if len(plain) <= 64 else _findings(plain):
        return _replaced(plain, findings, len(plain))
    if _PERSONAL_KEY.search(key) and "*" not in text and len(_digits(text)) >= 7 and _is_no_date_or_decimal(text):
        return _last_four(text)
    return value


def _unescaped(text: str) -> str:
    """Spells out `\\uXXXX` wherever JSON text means the same without the escape."""
    if "\\u" not in text:
        return text
    return _ESCAPED_LETTERS.sub(lambda run: bytes.fromhex(re.sub(r"[\\uU]", "", run[0])).decode("utf-16-be"), text)


@functools.lru_cache(1024)
def _remembered_findings(text: str, _added_then: tuple[_Detector, ...]) -> list[Finding]:
    """Names, keys and ids come back at every step."""
    return _findings(text)


def _findings(text: str) -> list[Finding]:
    # Every step keeps the length, so a position in the view is the same position in the text.
    view = text if text.isascii() else _LOOKALIKES.sub(lambda char: _PLAIN.get(char[0], "-"), text)
    if "\\" in view:
        view = _ESCAPE.sub(lambda escape: "\r" * len(escape[0]), view)
    findings: list[Finding] = []

    def claim(found: list[Finding]) -> str:
        findings.extend(found)
        return _replaced(view, [(start, end, "*" * (end - start)) for start, end, _ in found], len(view))

    for detector in _added:
        view = claim(list(detector.find(view, 0, len(view))))
    view = view.lower()
    for detector in _WORDS:
        if any(map(view.__contains__, detector.hints)):
            view = claim(list(detector.find(view, 0, len(view))))
    runs = [run.span() for run in _DIGIT_RUN.finditer(view)]
    for detector in _NUMBERS if runs else ():
        found = (each for start, end in runs for each in detector.find(view, start, end + 1))
        view = claim([each for each in found if not _inside_identifier(view, *each[:2])])
    if any(map(view.__contains__, _LABELLED_NUMBER.hints)):
        claim(list(_LABELLED_NUMBER.find(view, 0, len(view))))
    return [_keeping_json(text, *each) for each in findings]


def _keeping_json(text: str, start: int, end: int, replacement: str) -> Finding:
    """In JSON text, a masked number needs quotes, escaped like those of its key."""
    key = _JSON_KEY_END.search(text, max(0, start - 12), start) if text[start:end].isdigit() else None
    quote = key[1] if key and text[end : end + 1] in ",}\n\\" else ""
    return start, end, quote + replacement + quote


def _inside_identifier(view: str, start: int, end: int) -> bool:
    nearby = _IDENTIFIER.finditer(view, max(0, start - 40), end + 40)
    return any(each.start() <= start and end <= each.end() for each in nearby)


def _replaced(text: str, findings: list[Finding], cut: int) -> str:
    pieces, done = [], 0
    for start, end, replacement in sorted(findings, key=lambda each: (each[0], -each[1])):
        if start < cut and end > done:
            pieces += [text[done:start], replacement]
            done = end
    return "".join(pieces) + text[done:cut]
