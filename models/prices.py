"""What a model costs and how much it can read, from the user or from the genai-prices catalogue."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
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

    def tariff(read: int, written: int, cached: int) -> Decimal:
        usage = Usage(input_tokens=read, output_tokens=written, cache_read_tokens=cached)
        return model.calc_price(usage, provider).total_price

    tariff(1, 1, 0)  # the first calculation imports more modules
    return Listing(tariff, model.context_window)
