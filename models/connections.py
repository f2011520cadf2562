"""HTTP connections. They belong to one event loop, while a model serves many."""

import asyncio
import functools
import importlib
from collections.abc import AsyncGenerator
from typing import Any

import httpx2

_REQUESTS_PER_LANE = 8
_REQUESTS_PER_TURN = 4
_ssl_context = functools.cache(httpx2.create_ssl_context)


class _Lanes:
    """One loop's connections, in small pools, because a pool polls all of its connections for every request."""

    def __init__(self, proxy: str | None) -> None:
        self._proxy = proxy
        self._all: list[httpx2.AsyncClient] = []
        self._free: list[httpx2.AsyncClient] = []
        self.turnstile = asyncio.Semaphore(_REQUESTS_PER_TURN)
        self.lifetime = self._close_with_loop()

    async def _close_with_loop(self) -> AsyncGenerator[None, None]:
        """A loop closes its async generators before it ends, and has no other hook for that moment."""
        try:
            yield
        finally:
            self._free.clear()
            while self._all:
                await self._all.pop().aclose()

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        if not self._free:
            limits = httpx2.Limits(max_connections=None, max_keepalive_connections=256, keepalive_expiry=30)
            lane = httpx2.AsyncClient(verify=_ssl_context(), proxy=self._proxy, limits=limits, follow_redirects=True)
            self._all.append(lane)
            self._free += [lane] * _REQUESTS_PER_LANE
        lane = self._free.pop()
        try:
            return await lane.send(request, **options)
        finally:
            self._free.append(lane)


_lanes_by_loop: dict[tuple[asyncio.AbstractEventLoop, str | None], _Lanes] = {}


async def _lanes(proxy: str | None) -> _Lanes:
    key = (asyncio.get_running_loop(), proxy)
    if key not in _lanes_by_loop:
        for old in list(_lanes_by_loop):
            if old[0].is_closed():
                _lanes_by_loop.pop(old, None)
        _lanes_by_loop[key] = _Lanes(proxy)
        await anext(_lanes_by_loop[key].lifetime)
    return _lanes_by_loop[key]


async def wait_for_turn() -> None:
    """Spreads a burst of requests over turns of the loop, so that other work runs between them."""
    async with (await _lanes(None)).turnstile:
        await asyncio.sleep(0)


class AnyLoopClient(httpx2.AsyncClient):
    """Sends each request over connections of the running loop. Build it off the loop: it reads files."""

    def __init__(self, proxy: str | None) -> None:
        super().__init__(verify=_ssl_context())
        self._proxy = proxy
        importlib.import_module("anyio._backends._asyncio")  # or the first request would import it on the loop

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        return await (await _lanes(self._proxy)).send(request, **options)
