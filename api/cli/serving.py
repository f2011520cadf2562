"""`inbox`: the web page, with each thread continued by the agent that began it."""

import asyncio
import contextlib
import threading
from argparse import Namespace

from signoff.agent import Agent
from signoff.cli.agents import agent_of
from signoff.cli.config import load_config
from signoff.cli.locations import open_records
from signoff.cli.origin import own_origin
from signoff.cli.screen import Screen
from signoff.core.results import RunResult
from signoff.inbox import serve
from signoff.records import Records
from signoff.server import resume_on_server


class Resumer:
    def __init__(self, args: Namespace, records: Records) -> None:
        self._args, self._records = args, records
        self._building = threading.Lock()  # importing an agent changes the process's path and environment

    async def __call__(self, thread_id: str) -> RunResult:
        if "server" in await asyncio.to_thread(self._records.origin_of, thread_id):
            return await resume_on_server(self._records, thread_id)
        cleanup = contextlib.ExitStack()
        try:
            agent = await asyncio.to_thread(self._open, thread_id, cleanup)
            return await agent.aresume(thread_id)
        finally:
            await asyncio.to_thread(cleanup.close)

    def _open(self, thread_id: str, cleanup: contextlib.ExitStack) -> Agent:
        """The inbox's own flags and file are only for threads that do not name their agent."""
        args = Namespace(agent=None, as_begun=True) if own_origin(self._records, thread_id) else self._args
        with self._building:
            return cleanup.enter_context(agent_of(args, self._records, thread_id, is_alone=False))


def inbox(args: Namespace, screen: Screen) -> None:
    approvers = {name: token.get_secret_value() for name, token in load_config(args).approvers.items()}
    with open_records(args) as records, contextlib.redirect_stdout(screen.out.file):
        where = {"host": args.host, "port": args.port, "allowed_hosts": args.allowed_host}
        serve(records, Resumer(args, records), approvers=approvers or None, **where)
