"""Posts ready bytes with the OpenAI client's URL and headers.

They go out through aiohttp: the client's own way there takes five times the CPU, a quarter of a whole agent step.
"""

import asyncio
import atexit
import contextlib
import contextvars
import functools
import urllib.request
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from typing import Any

import aiohttp
import httpx2
from langchain_openai import ChatOpenAI

from signoff.models.failures import ServerFault

_TIMEOUT = aiohttp.ClientTimeout(sock_connect=10)  # `Model` times the rest
_ssl_context = functools.cache(httpx2.create_ssl_context)


class Endpoint:
    """Build it off the event loop: it reads files."""

    def __init__(self, chat: ChatOpenAI, path: str) -> None:
        self._client = client = chat.root_async_client.with_options(max_retries=0, timeout=None)
        self._path, self._url = path, str(client._prepare_url(path))
        self._has_own_client = bool(chat.http_async_client and not chat.openai_proxy)
        proxies = {} if urllib.request.proxy_bypass(client.base_url.host) else urllib.request.getproxies()
        proxy = chat.openai_proxy or proxies.get(client.base_url.scheme) or proxies.get("all")
        self._proxy = f"http://{proxy}" if proxy and "://" not in proxy else proxy
        _ssl_context()
        self._request = httpx2.Request("POST", self._url)  # a response must have one
        self._headers = client.default_headers

    async def post(
        self, body: bytes, headers: dict[str, str], query: dict[str, Any], stream: bool
    ) -> bytes | httpx2.Response:
        """The reply's body, or a stream of events for the caller to close. A status that is no success is raised."""
        client = self._client
        if self._has_own_client:  # the user's certificates, hooks or mocks
            options: Any = {"headers": headers, "params": query, "security": {"bearer_auth": True}}
            response: httpx2.Response = await client.post(
                self._path, cast_to=httpx2.Response, content=body, options=options, stream=stream
            )
            return response if _is_event_stream(response.headers) else await response.aread()
        await client._refresh_api_key()
        layers = (self._headers, client.auth_headers, client._custom_headers, headers)
        headers = {name.lower(): value for layer in layers for name, value in layer.items() if isinstance(value, str)}
        if client.base_url.userinfo:  # a password in the URL takes the key's place, as it does in the client
            headers.pop("authorization", None)
        query = {**client.default_query, **query}
        params = client.qs.stringify_items(query) if query else None
        try:
            reply = await (await _pool()).session.post(
                self._url, data=body, headers=headers, params=params, proxy=self._proxy
            )
        except aiohttp.ConnectionTimeoutError as error:
            raise ConnectionError(str(error)) from None
        if reply.status < 300 and not _is_event_stream(reply.headers):
            return await reply.read()
        decoded = [header for header in reply.raw_headers if header[0].lower() != b"content-encoding"]
        response = httpx2.Response(reply.status, headers=decoded, stream=_Body(reply), request=self._request)
        if reply.status < 300:
            return response
        async with contextlib.aclosing(response):
            await response.aread()
        raise ServerFault.of(response)


def _is_event_stream(headers: Mapping[str, str]) -> bool:
    return headers.get("content-type", "").startswith("text/event-stream")


class _Body(httpx2.AsyncByteStream):
    def __init__(self, reply: aiohttp.ClientResponse) -> None:
        self._reply = reply

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for data in self._reply.content.iter_any():
            yield data

    async def aclose(self) -> None:
        self._reply.release()


class _Connector(aiohttp.TCPConnector):
    async def _create_connection(self, *args: Any, **kwargs: Any) -> Any:
        """A socket keeps the context that it was opened in, and with a run's context its whole conversation."""
        return await asyncio.create_task(super()._create_connection(*args, **kwargs), context=contextvars.Context())


class _Pool:
    """One event loop's connections. A model serves many loops."""

    def __init__(self) -> None:
        self.session = aiohttp.ClientSession(
            connector=_Connector(limit=0, ssl=_ssl_context()),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"Accept-Encoding": "gzip, deflate"},
            timeout=_TIMEOUT,
        )
        self.lifetime = self._close_with_loop()

    async def _close_with_loop(self) -> AsyncGenerator[None, None]:
        """A loop closes its async generators before it ends, and has no other hook for that moment."""
        try:
            yield
        finally:
            await self.session.close()

    def abandon(self) -> None:
        """For a loop that is never shut down. The operating system closes the sockets, so nobody need be warned."""
        if connector := self.session.connector:
            connector._closed = True


_pools: dict[asyncio.AbstractEventLoop, _Pool] = {}


@atexit.register
def _abandon_pools() -> None:
    for pool in list(_pools.values()):
        pool.abandon()


async def _pool() -> _Pool:
    loop = asyncio.get_running_loop()
    if loop not in _pools:
        for old in list(_pools):
            if old.is_closed() and (pool := _pools.pop(old, None)):
                pool.abandon()
        _pools[loop] = _Pool()
        await anext(_pools[loop].lifetime)
    return _pools[loop]
