"""Listen on the loopback, say where, open a browser, and serve until interrupted."""

import contextlib
import html
import os
import secrets
import signal
import socket
import sys
import tempfile
import threading
from pathlib import Path
from urllib.parse import urlencode

import click
import uvicorn

from agentguard.errors import Failed, GuardError
from agentguard.web.access import AccessControl
from agentguard.web.desk import Desk
from agentguard.web.inbox import Known, inbox
from agentguard.web.routes import application

_HOST = "127.0.0.1"


def serve(workspace: str, policy: str | None, port: int, start: dict[str, str], open_browser: bool) -> None:
    """`start` says what the page shows first."""
    with contextlib.ExitStack() as stack:
        desk = stack.enter_context(contextlib.closing(Desk(workspace, policy)))
        listener = stack.enter_context(_listen(port))
        port, token = listener.getsockname()[1], secrets.token_urlsafe(32)
        address = f"http://{_HOST}:{port}/#{urlencode({'token': token, **start})}"
        click.echo(address)
        click.echo(
            "Whoever has this address can approve. Ctrl-C stops the server.\n"
            f"From another machine, first run: ssh -N -L {port}:{_HOST}:{port} {socket.gethostname()}",
            err=True,
        )
        if open_browser:
            # No command can read the state folder, whatever else it is allowed to see.
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="page-", dir=desk.state))
            threading.Thread(target=_open, args=(Path(folder, "review.html"), address), daemon=True).start()
        threading.Thread(target=_warm_up, args=(desk,), daemon=True).start()
        app = AccessControl(application(desk, lambda: server.should_exit), token)
        config = uvicorn.Config(
            app, log_level="error", lifespan="off", ws="none", proxy_headers=False, server_header=False
        )
        server: uvicorn.Server = uvicorn.Server(config)
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
            # An exception raised inside a request would end only that request.
            signal.signal(signal.SIGHUP, server.handle_exit)
        with contextlib.suppress(KeyboardInterrupt):
            server.run([listener])
        # After a second Ctrl-C, a thread may still be applying.
        with contextlib.suppress(OSError), desk.main.between_applies():
            pass


def _listen(port: int) -> socket.socket:
    try:
        listener = socket.create_server((_HOST, port))
    except OSError as error:
        message = f"cannot listen on port {port}: {os.strerror(error.errno or 0)}"
        raise Failed("io_error", message, "leave out --port, and a free one is chosen.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _warm_up(desk: Desk) -> None:
    """While the browser starts. The page meets any fault again, and says it."""
    with contextlib.suppress(GuardError, OSError):
        for plan in inbox(desk, Known())["plans"][:1]:
            for change in desk.review(plan["name"], plan["digest"]).changes[:1]:
                desk.lexer.colours(change.path, [])


def _open(redirect: Path, address: str) -> None:
    """Through a private file, since every user can read a process's arguments."""
    import webbrowser

    redirect.touch(0o600)
    link = html.escape(address)
    redirect.write_text(f'<meta http-equiv="refresh" content="0;url={link}"><a href="{link}">Review</a>\n')
    # With no display, the choice would fall on a text browser, which cannot run the page.
    can_show = sys.platform != "linux" or any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")))
    if not (can_show and webbrowser.open(redirect.as_uri())):
        click.echo("No browser could be started. Open the address yourself.", err=True)
