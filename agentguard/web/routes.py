"""What the page can ask for. Each question is a POST of JSON, answered in a thread."""

import asyncio
import json
import time
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import msgspec
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from agentguard.errors import Failed, GuardError, Invalid, exit_status
from agentguard.results import as_guard_error
from agentguard.web import (
    decisions,
    editing,
    files,
    history,
    inbox,
    listing,
    memory,
    overview,
    runs,
    search,
    steps,
)
from agentguard.web.desk import Desk
from agentguard.web.parts import PlanQuery
from agentguard.web.wording import refusal

_PAGE = Path(__file__).with_name("page")
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_STATUS = {1: 422, 2: 400, 3: 400, 4: 409}  # by exit status
_LONGEST_WAIT, _SHORTEST_PAUSE, _FIRST_PAUSE, _LONGEST_PAUSE = 25, 0.3, 0.6, 2  # seconds
_PAUSES_PER_WORK = 10

_QUESTIONS: dict[str, tuple[type[msgspec.Struct], Callable[[Desk, Any], object]]] = {
    "opening": (inbox.Known, inbox.opening),
    "inbox": (inbox.Known, inbox.inbox),
    "history": (inbox.Known, history.whole),
    "plan": (PlanQuery, overview.plan),
    "standing": (PlanQuery, overview.standing),
    "part": (PlanQuery, listing.of_part),
    "file": (files.FileQuery, files.page),
    "context": (files.Gap, files.context),
    "search": (search.SearchQuery, search.matches),
    "output": (runs.OutputQuery, runs.output),
    "why": (steps.LineQuery, steps.why),
    "source": (editing.PassageQuery, editing.source),
    "sides": (editing.PassageQuery, editing.sides),
    "recall": (memory.Notes, memory.recall),
    "remember": (memory.Notes, memory.remember),
    "app": (decisions.AppPress, decisions.switch_app),
    "decide": (decisions.Press, decisions.decide),
    "host": (decisions.HostAnswer, decisions.answer_host),
}


def application(desk: Desk, is_stopping: Callable[[], bool]) -> Starlette:
    assets = {path.name: path for path in _PAGE.iterdir() if path.suffix in _TYPES}
    pause = 0.0  # between two requests, since a client that writes on makes each look the last of one

    async def asset(request: Request) -> Response:
        if path := assets.get(request.path_params["name"] or "index.html"):
            return Response(path.read_bytes(), media_type=_TYPES[path.suffix])
        return Response("Not found", 404, media_type="text/plain")

    async def watch(known: inbox.Known) -> object:
        """Answers when there is news. A browser slows the timers of a hidden tab, but not its requests."""
        nonlocal pause
        began = time.monotonic()
        deadline, due = began + _LONGEST_WAIT, began + (max(_FIRST_PAUSE, pause) if known.stamp else 0)
        while True:
            while (rest := due - time.monotonic()) > 0 and not is_stopping():
                await asyncio.sleep(min(rest, _SHORTEST_PAUSE))
            began = time.monotonic()
            found = await run_in_threadpool(_answer, desk, "inbox", known)
            # A look at a running client's plan is a snapshot, and holds up the start of its programs.
            has_client = any(plan["clientRunning"] for plan in found["plans"])
            earned = max(_SHORTEST_PAUSE, _PAUSES_PER_WORK * (time.monotonic() - began))
            earned = min(earned, _LONGEST_WAIT if has_client else _LONGEST_PAUSE)
            pause = earned if has_client else 0
            if found["stamp"] != known.stamp or began > deadline or is_stopping():
                return found
            due = time.monotonic() + earned

    async def question(request: Request) -> Response:
        name = request.path_params["name"]
        try:
            asked = _read(name, await request.body())
            answer = watch(asked) if name == "inbox" else run_in_threadpool(_answer, desk, name, asked)
            return _json(await answer)
        except (GuardError, OSError) as caught:
            error = as_guard_error(caught)
            return _json({"error": refusal(error)}, _STATUS[exit_status(error.status)])

    return Starlette(routes=[Route("/api/{name}", question, methods=["POST"]), Route("/{name:path}", asset)])


def _answer(desk: Desk, name: str, asked: Any) -> Any:
    # A decision takes its own locks, and frees what it leaves unused.
    with nullcontext() if name == "decide" else desk.main.reading():
        try:
            return _QUESTIONS[name][1](desk, asked)
        except Failed as error:
            if name == "decide" or error.code != "invalid_state":
                raise
        desk.forget_reviews()  # one of a version that the plan has left, and whose content has been freed
        return _QUESTIONS[name][1](desk, asked)


def _read(name: str, body: bytes) -> Any:
    try:
        # Not msgspec's decoder: a name that is not UTF-8 travels as lone surrogates.
        return msgspec.convert(json.loads(body), _QUESTIONS[name][0])
    except (KeyError, ValueError, RecursionError, msgspec.ValidationError) as error:
        message = f"the request is not understood: {error}"
        raise Invalid("invalid_arguments", message, "reload the page.") from None


def _json(value: object, status: int = 200) -> Response:
    return Response(json.dumps(value, separators=(",", ":")), status, media_type="application/json")
