"""A figure, what it is compared with, and its target."""

from dataclasses import dataclass

HEADER = "| What | Signoff | Against | Ratio | Target | Result |\n|---|--:|--:|--:|---|---|"


@dataclass(frozen=True)
class Row:
    what: str
    value: str
    against: str = ""
    ratio: str = ""
    target: str = ""
    met: bool | None = None

    def markdown(self, judged: bool) -> str:
        result = "" if self.met is None or not judged else "met" if self.met else "MISSED"
        return f"| {' | '.join([self.what, self.value, self.against, self.ratio, self.target, result])} |"


def figure(value: float, unit: str) -> str:
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def amount(what: str, value: float, unit: str, at_most: float | None = None) -> Row:
    if at_most is None:
        return Row(what, figure(value, unit))
    return Row(what, figure(value, unit), target=f"at most {figure(at_most, unit)}", met=value <= at_most)


def less(what: str, ours: float, theirs: float, unit: str, by: float | None = None) -> Row:
    """How many times smaller Signoff's figure is."""
    target = (f"{by:g}x less" if by > 1 else "no more", theirs / ours >= by) if by else ("", None)
    return Row(what, figure(ours, unit), figure(theirs, unit), f"{theirs / ours:.2f}x less", *target)


def times(
    what: str, ours: float, base: float, unit: str, at_most: float | None = None, at_least: float | None = None
) -> Row:
    """Signoff's figure as a multiple of another."""
    ratio = ours / base
    cells = (what, figure(ours, unit), figure(base, unit), f"{ratio:.2f}x")
    if at_most:
        return Row(*cells, f"at most {at_most:g}x", ratio <= at_most)
    return Row(*cells, f"at least {at_least:g}x", ratio >= at_least) if at_least else Row(*cells)
