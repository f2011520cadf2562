"""BM25 over files and then over their passages. There is no index, so nothing goes stale or fills the memory."""

import heapq
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from signoff.tools.workspace.files import as_typed

Key = TypeVar("Key")

MAX_TERMS = 32
FILES_READ_AGAIN = 40
PASSAGE_CHARS = 1200

_UNSPACED = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"  # Chinese, Japanese and Korean
_WORD = re.compile(rf"([{_UNSPACED}]+)|[^\W_{_UNSPACED}]+")
_COMMON = re.compile(r"an?|and|are|be|can|do|does|for|how|i|in|is|it|my|of|on|or|s|the|to|what|when|with|you|your")
_ENDING = re.compile(r"(?<=...)(?:ies|ing|ed|es|(?<!s)s|(?<=....)[ey])$")
_PASSAGE = re.compile(rf"\n?(?:(?!\n#{{1,6}} ).){{1,{PASSAGE_CHARS}}}(?=\n|\Z)|.{{1,{PASSAGE_CHARS}}}", re.DOTALL)


@dataclass(frozen=True)
class Passage:
    file: str
    line: int
    text: str


def folded(text: str) -> str:
    """Text without the differences that a search ignores: case, width, and how an accent is encoded."""
    return text.lower() if text.isascii() else unicodedata.normalize("NFKC", as_typed(text)).casefold()


def terms_of(query: str) -> list[str]:
    """Word stems, and overlapping pairs of characters for scripts that have no spaces."""
    terms, common = [], []
    for word in _WORD.finditer(folded(query)):
        if word[1]:
            terms += [word[0][start : start + 2] for start in range(max(1, len(word[0]) - 1))]
        elif _COMMON.fullmatch(word[0]):
            common.append(word[0])
        else:
            terms.append(_ENDING.sub("", word[0]))
    return list(dict.fromkeys(terms or common))[:MAX_TERMS]


def best_passages(
    terms: list[str], files: Iterable[tuple[str, str]], read: Callable[[str], str], count: int
) -> list[Passage]:
    """`files` are names with their text; `read` gives the text of the most promising ones again."""
    tallies = {}
    for name, text in files:
        haystack = folded(f"{name} {text}")
        tallies[name] = [haystack.count(term) for term in terms], len(haystack)
    holding = [sum(bool(counts[place]) for counts, _ in tallies.values()) for place in range(len(terms))]
    weights = [math.log(1 + (len(tallies) - each + 0.5) / (each + 0.5)) for each in holding]
    patterns = [re.compile(_at_word_start(term)) for term in terms]
    scores = _scores(tallies, weights)
    names = heapq.nlargest(FILES_READ_AGAIN, scores, key=scores.__getitem__)
    passages = {}
    for passage in (each for name in names for each in _passages(name, read(name))):
        haystack = folded(f"{passage.file} {passage.text}")
        passages[passage] = [len(pattern.findall(haystack)) for pattern in patterns], len(haystack)
    ranks = _scores(passages, weights)
    return heapq.nlargest(count, ranks, key=ranks.__getitem__)


def _at_word_start(term: str) -> str:
    return term if re.match(f"[{_UNSPACED}]", term) else rf"{term}(?<![a-z0-9]{term})"


def _scores(tallies: dict[Key, tuple[list[int], int]], weights: list[float]) -> dict[Key, float]:
    """BM25 from each text's term counts and length, for the texts that hold a term."""
    usual_length = sum(length for _, length in tallies.values()) / max(1, len(tallies))
    return {
        key: sum(
            weight * count / (count + 0.3 + 0.9 * length / usual_length)
            for weight, count in zip(weights, counts, strict=True)
        )
        for key, (counts, length) in tallies.items()
        if any(counts)
    }


def _passages(name: str, text: str) -> Iterator[Passage]:
    """Pieces that end before a heading, or else at the end of a line."""
    line = 1
    for piece in _PASSAGE.findall(text):
        if body := piece.strip("\n"):
            yield Passage(name, line + piece.index(body[0]), body)
        line += piece.count("\n")
