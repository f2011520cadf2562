"""What a model costs and how much it can read, from the user or from the genai-prices catalogue."""

import bisect
import contextlib
import functools
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal

from signoff.core.usage import Price

Tariff = Callable[[int, int, int], Decimal]
"""Dollars for input, output and cached tokens."""


@dataclass(frozen=True)
class Listing:
    tariff: Tariff | None = None
    window: int | None = None


def flat_tariff(price: Price) -> Tariff:
    cached_price = price.input if price.cached_input is None else price.cached_input

    def tariff(read: int, written: int, cached: int) -> Decimal:
        return ((read - cached) * price.input + cached * cached_price + written * price.output) / 1_000_000

    return tariff


def look_up(name: str, url: str | None) -> Listing:
    """Finds a model at its provider's URL or, as behind a proxy, by name alone. The first call is slow."""
    from genai_prices import Usage
    from genai_prices.data_snapshot import get_snapshot

    for provider_url in (url, None):
        with contextlib.suppress(LookupError):
            provider, model = get_snapshot().find_provider_model(name, None, None, provider_url)
            break
    else:
        return Listing()

    def calculate(read: int, written: int, cached: int) -> Decimal:
        usage = Usage(input_tokens=read, output_tokens=written, cache_read_tokens=cached)
        return model.calc_price(usage, provider).total_price

    @functools.lru_cache(64)
    def rates(tier_end: int, _minute: int) -> tuple[Decimal, Decimal, Decimal, Decimal]:
        """A price is linear within a tier and a time of day, and `calculate` is too slow for every step."""
        full = calculate(tier_end, 0, 0)
        per_read = full - calculate(tier_end - 1, 0, 0)
        return full - per_read * tier_end, per_read, calculate(tier_end, 1, 0) - full, calculate(tier_end, 0, 1) - full

    @functools.lru_cache(1)
    def tier_ends(_minute: int) -> list[int]:
        prices = vars(model.get_prices(datetime.now(UTC))).values()
        return sorted([10**9, *(tier.start for price in prices for tier in getattr(price, "tiers", ()))])

    def tariff(read: int, written: int, cached: int) -> Decimal:
        ends = tier_ends(minute := int(time.time() // 60))
        tier_end = ends[bisect.bisect_left(ends, max(read, 2), hi=len(ends) - 1)]
        per_call, per_read, per_written, per_cached = rates(tier_end, minute)
        return per_call + read * per_read + written * per_written + cached * per_cached

    tariff(1, 1, 0)  # the first calculation imports more modules
    return Listing(tariff, model.context_window)
