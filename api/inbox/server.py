"""Runs the inbox on a port."""

import contextlib
import ipaddress
import socket
from collections.abc import Mapping, Sequence

import uvicorn

from signoff.core.errors import UsageError
from signoff.inbox.app import create_app
from signoff.inbox.continuations import Resume
from signoff.records import Records


def serve(
    records: Records,
    resume: Resume | None = None,
    *,
    host: str = "127.0.0.1",
    port: int = 8377,
    approvers: Mapping[str, str] | None = None,
    allowed_hosts: Sequence[str] = (),
) -> None:
    """Prints the inbox's link and serves it until Ctrl-C. Port 0 takes any free port. See `create_app` for the rest."""
    app = create_app(records, resume, approvers=approvers, allowed_hosts=allowed_hosts)
    app.state.guard.hosts.add(host.lower())
    records.threads(limit=1)  # a database that cannot be read is reported here, and not on the page
    with _listen(host, port) as listener:
        address, port = listener.getsockname()[:2]
        link = f"http://{f'[{host}]' if ':' in host else host}:{port}/"
        if approvers:
            print(f"Signoff inbox: {link}\nSign in with your token. Approvers: {', '.join(approvers)}.", flush=True)
        else:
            ((name, token),) = app.state.approvers.items()
            print(f"Signoff inbox: {link}#token={token}\nWhoever has this link approves as {name}.", flush=True)
        if not ipaddress.ip_address(address).is_loopback:
            print("This is plain HTTP, and other machines can reach it. Put it behind HTTPS.", flush=True)
        config = uvicorn.Config(app, log_level="warning", access_log=False, server_header=False, ws="none")
        with contextlib.suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise UsageError(f"The inbox cannot listen on {host}:{port}: {error}. Choose another host or port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer waits 40 ms for an ACK
    return listener
