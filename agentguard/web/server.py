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

from agentguard.core.review.words import changed_words
from agentguard.errors import GuardError
from agentguard.web import listing
from agentguard.web.access import AccessControl
from agentguard.web.apps import HOST, listen
from agentguard.web.desk import Desk
from agentguard.web.routes import application


def serve(workspace: str, policy: str | None, port: int, start: dict[str, str], open_browser: bool) -> None:
    """`start` says what the page shows first."""
    with contextlib.ExitStack() as stack:
        desk = stack.enter_context(contextlib.closing(Desk(workspace, policy)))
        listener = stack.enter_context(_listen(port))
        port, token = listener.getsockname()[1], secrets.token_urlsafe(32)
        address = f"http://{HOST}:{port}/#{urlencode({'token': token, **start})}"
        warming = threading.Thread(target=_warm_up, args=(desk, start), daemon=True)
        warming.start()
        stack.callback(warming.join)  # before the desk closes
        desk.hosts.is_stopping = lambda: server.should_exit
        app = AccessControl(application(desk, desk.hosts.is_stopping), token)
        config = uvicorn.Config(
            app, log_level="error", lifespan="off", ws="none", proxy_headers=False, server_header=False
        )
        config.load()
        server: uvicorn.Server = uvicorn.Server(config)
        click.echo(address)
        click.echo(
            "Whoever has this address can approve. Ctrl-C stops the server.\n"
            f"From another machine, first run: ssh -N -L {port}:{HOST}:{port} {socket.gethostname()}",
            err=True,
        )
        if open_browser:
            # No command can read the state folder, whatever else it is allowed to see.
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="page-", dir=desk.state))
            threading.Thread(target=_open, args=(Path(folder, "review.html"), address), daemon=True).start()
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
            # An exception raised inside a request would end only that request.
            signal.signal(signal.SIGHUP, server.handle_exit)
        with contextlib.suppress(KeyboardInterrupt):
            server.run([listener])
        # After a second Ctrl-C, a thread may still be applying.
        with contextlib.suppress(OSError), desk.main.between_applies():
            pass


def _listen(port: int) -> socket.socket:
    listener = listen(port, "leave out --port, and a free one is chosen.")
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _warm_up(desk: Desk, start: dict[str, str]) -> None:
    """While the browser starts: compare the first plan's files, and import what a diff needs."""
    # The page meets any fault again, and reports it.
    with contextlib.suppress(GuardError, OSError), desk.main.reading():
        names = [start["plan"]] if "plan" in start else desk.main.plans()
        if len(names) == 1:
            listing.examined(desk, desk.review(names[0]), "all" in start)
    changed_words(["-a", "+b"])
    desk.lexer.colours("a.py", [])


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
