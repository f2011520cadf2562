"""Crossing between plain and async code."""

import asyncio
import contextlib
import contextvars
import inspect
import os
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")

RUNS_PER_LOOP_TURN = 8

_turnstiles = threading.local()
_loops: dict[tuple[int, asyncio.AbstractEventLoop | None], asyncio.AbstractEventLoop] = {}
_loops_lock = threading.Lock()


def _background_loop() -> asyncio.AbstractEventLoop:
    """The loop that runs plain callers' work. Code that itself runs on such a loop gets another one."""
    with _loops_lock:
        running = asyncio._get_running_loop()
        key = (os.getpid(), running if running in _loops.values() else None)
        if key not in _loops:
            _loops[key] = asyncio.new_event_loop()
            threading.Thread(target=_loops[key].run_forever, name="signoff-loop", daemon=True).start()
        return _loops[key]


def run_sync(work: Awaitable[T]) -> T:
    """Waits for async work from plain code. Ctrl-C cancels the work and lets it clean up."""
    loop = _background_loop()
    started: Future[asyncio.Future[T]] = Future()
    ended = threading.Event()

    def start() -> None:
        task = asyncio.ensure_future(work, loop=loop)
        task.add_done_callback(lambda _: ended.set())
        started.set_result(task)

    loop.call_soon_threadsafe(start)
    try:
        ended.wait()
    except BaseException:
        loop.call_soon_threadsafe(started.result().cancel)
        ended.wait()
        raise
    return started.result().result()


def iterate_sync(items: AsyncGenerator[T, None]) -> Generator[T, None, None]:
    """Iterates an async generator from plain code, and closes it when the loop is left."""
    try:
        while True:
            try:
                yield run_sync(anext(items))
            except StopAsyncIteration:
                return
    finally:
        if threading.main_thread().is_alive():  # at exit the background loop may be gone
            run_sync(items.aclose())


class Worker(Executor):
    """One thread that does its jobs in order. A forked process, which inherits no threads, gets its own."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._pools: dict[int, ThreadPoolExecutor] = {}

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        pid = os.getpid()
        pool = self._pools.get(pid) or self._pools.setdefault(pid, ThreadPoolExecutor(1, f"signoff-{self._name}"))
        return pool.submit(function, *args, **kwargs)


def in_thread(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
    """Calls a function on a daemon thread, so that one that hangs holds up neither a pool nor the exit."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def call() -> None:
        try:
            future.set_result(function(*args, **kwargs))
        except (SystemExit, StopIteration) as error:  # asyncio cannot hand these to a waiting task
            future.set_exception(RuntimeError(repr(error)))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(call,), daemon=True).start()
    return future


async def call_off_loop(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls a user's `def` or `async def` without blocking the event loop."""
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)
    return await resolved(await asyncio.wrap_future(in_thread(function, *args, **kwargs)))


async def pace() -> None:
    """Lets only a few waking runs through per turn of the loop, so that a burst of them does not stall it."""
    loop = asyncio.get_running_loop()
    if (turnstile := getattr(_turnstiles, "latest", None)) is None or turnstile[0] is not loop:
        turnstile = _turnstiles.latest = (loop, asyncio.Semaphore(RUNS_PER_LOOP_TURN))
    await turnstile[1].acquire()
    loop.call_soon(turnstile[1].release)


async def resolved(value: Awaitable[T] | T) -> T:
    return await value if inspect.isawaitable(value) else value


async def to_the_end(future: asyncio.Future[T]) -> T:
    """Waits for work that must not be left half done. A cancel takes effect once it has ended."""
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        while not future.done():
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.wait([future])
        raise
