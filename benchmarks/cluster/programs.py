"""Starts and stops the programs of a cluster. Each listens on loopback only, and keeps its files in one folder."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import httpx
import psycopg

ROOT = Path(__file__).parents[2]
PROGRAMS = os.environ.get("SIGNOFF_CLUSTER_BIN", "")
NOT_INSTALLED = 'PostgreSQL, Redis and Aegra are not installed; run eval "$(.ci/cluster)" first'
START_SECONDS = 120


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def clean_environment() -> dict[str, str]:
    """No key, trace setting or database of the developer's reaches a program."""
    return {name: os.environ[name] for name in ("PATH", "HOME", "LANG") if name in os.environ}


class Program:
    def __init__(
        self,
        command: Sequence[Any],
        log: Path,
        is_ready: Callable[[], object],
        env: Mapping[str, str] | None = None,
        user: str | None = None,
    ) -> None:
        """`is_ready` raises until the program answers."""
        self.log, self._command, self._is_ready = log, [str(part) for part in command], is_ready
        self._options: dict[str, Any] = {"env": {**clean_environment(), **(env or {})}, "user": user, "cwd": log.parent}

    def start(self) -> None:
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self._command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **self._options
            )
        deadline = time.monotonic() + START_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError, httpx.HTTPError, psycopg.OperationalError):
                self._is_ready()
                return
            time.sleep(0.1)
        self.stop()
        raise RuntimeError(f"{self._command[0]} did not start:\n{self.log.read_text()[-3000:]}")

    def stop(self, how: signal.Signals = signal.SIGINT) -> None:
        self.process.send_signal(how)
        try:
            self.process.wait(20)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()

    def __enter__(self) -> "Program":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


class PostgresServer(Program):
    def __init__(self, folder: Path) -> None:
        user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        data, port = folder / "postgres", free_port()
        data.mkdir()
        if user:
            shutil.chown(data, user)
        create = [Path(PROGRAMS, "initdb"), "-D", data, "-U", "signoff", "-A", "trust", "-E", "UTF8", "--no-locale"]
        subprocess.run([*create, "--no-sync"], user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        self.url = f"postgresql://signoff@127.0.0.1:{port}/postgres"
        command = [Path(PROGRAMS, "postgres"), "-D", data, "-h", "127.0.0.1", "-p", port, "-k", "", "-N", 200]
        super().__init__(command, folder / "postgres.log", lambda: self.query("SELECT 1"), user=user)

    def query(self, sql: Any) -> list[tuple[Any, ...]]:
        with psycopg.connect(self.url, autocommit=True) as connection:
            return connection.execute(sql).fetchall()

    def restart(self, *, crash: bool = False) -> None:
        self.stop(signal.SIGQUIT if crash else signal.SIGINT)
        self.start()


class Redis(Program):
    def __init__(self, folder: Path) -> None:
        port = free_port()
        self.url = f"redis://127.0.0.1:{port}/0"
        command = [Path(PROGRAMS, "redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", ""]
        super().__init__(command, folder / "redis.log", lambda: socket.create_connection(("127.0.0.1", port)).close())


class Worker(Program):
    def __init__(self, folder: Path, env: Mapping[str, str]) -> None:
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        command = [Path(PROGRAMS, "uvicorn"), "aegra_api.main:app", "--host", "127.0.0.1", "--port", port]
        super().__init__(command, folder / f"worker-{port}.log", lambda: httpx.get(self.url, trust_env=False), env)

    def __exit__(self, *_: object) -> None:
        self.stop(signal.SIGKILL)  # it would wait for its queue


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="signoff-cluster-") as folder:
        os.chmod(folder, 0o711)  # PostgreSQL's user must get through
        yield Path(folder)


@contextlib.contextmanager
def postgres_server() -> Iterator[PostgresServer]:
    with scratch_folder() as folder:
        server = PostgresServer(folder)
        with server:
            yield server
