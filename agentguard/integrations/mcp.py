"""The guard's tools over MCP on standard input and output.

Each call runs once, in a thread. When the guard wants approval that thread waits, and the question goes to
the client: as a request of ours in the `initialize` revisions, or in the stateless one as a result that the
client answers by calling again. That second call starts nothing. It only hands the answer to the thread
that asked, through a token that works once, so an answer cannot be replayed or moved to another diff.
"""

import asyncio
import contextlib
import queue
import secrets
import threading
import time
from collections.abc import Awaitable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp.shared.exceptions import MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from agentguard.base.release import release
from agentguard.errors import GuardError
from agentguard.guard import Guard
from agentguard.integrations import clients, mcp_question, mcp_skills, mcp_text
from agentguard.integrations.clients.launch import SKILLS
from agentguard.integrations.mcp_pipes import pipes
from agentguard.results import Answer, ApprovalRequest, ClientInfo, Result
from agentguard.tools.formats import for_mcp, model_text, sendable

ANSWER_SECONDS = 600.0
PROGRESS_SECONDS = 2.0
_MOST_CALLS = 128
_MOST_QUESTIONS = 16

Request = ServerRequestContext[Any]
Question = types.ElicitRequestFormParams
T = TypeVar("T")


class _CallInFlight:
    """One `Guard.call` in flight."""

    def __init__(
        self,
        guard: Guard,
        command: str,
        params: types.CallToolRequestParams,
        can_ask: bool,
        client: ClientInfo,
    ) -> None:
        self.guard, self.command, self.client = guard, command, client
        self.name, self.arguments = params.name, params.arguments or {}
        self.can_ask = can_ask
        self.started = time.monotonic()
        self.loop = asyncio.get_running_loop()
        self.news: asyncio.Queue[Question | Result | Exception] = asyncio.Queue()
        self.answers: queue.SimpleQueue[Answer] = queue.SimpleQueue()
        self.cancel = threading.Event()
        self.unanswered = False

    def run(self) -> None:
        try:
            self.tell(
                self.guard.call(
                    self.name, self.arguments, approver=self.ask, cancel=self.cancel, client=self.client
                )
            )
        except Exception as error:
            self.tell(error)

    def ask(self, request: ApprovalRequest) -> Answer:
        answer = None
        # After one lapse there are no more questions: a late answer would be taken for the next one's.
        may_ask = self.can_ask and not self.unanswered and not self.cancel.is_set()
        if may_ask and (question := mcp_question.question(request, self.guard, self.command)):
            self.tell(question)
            with contextlib.suppress(queue.Empty):
                answer = self.answers.get(timeout=ANSWER_SECONDS)
        self.unanswered |= answer is None
        if answer is False:
            raise mcp_text.declined()
        return answer

    def tell(self, news: Question | Result | Exception) -> None:
        self.loop.call_soon_threadsafe(self.news.put_nowait, news)

    def abandon(self) -> None:
        self.cancel.set()
        self.answers.put(None)


class GuardServer:
    """`command` is how a person reaches this workspace and plan: `agentguard -C ... --plan ...`.

    The file `listed` is made once a client has asked for the tools. Beside it, `launch` may have put skills.
    """

    def __init__(self, guard: Guard, command: str, listed: Path | None = None) -> None:
        self.guard, self.command, self.listed = guard, command, listed
        self.connection = secrets.token_hex(6)
        guard.take_pictures()
        self.threads = ThreadPoolExecutor(_MOST_CALLS)
        self.asking: dict[str, _CallInFlight] = {}
        skills = listed.with_name(SKILLS) if listed and listed.with_name(SKILLS).exists() else None
        self.server = Server(
            "agentguard",
            version=release(),
            instructions=mcp_text.INSTRUCTIONS + (mcp_skills.INSTRUCTIONS if skills else ""),
            on_list_tools=self.list_tools,
            on_call_tool=self.call_tool,
            **(mcp_skills.SkillFiles(skills).handlers() if skills else {}),
        )
        self.server.middleware.clear()  # the SDK's tracing; the audit log is the record

    async def serve(self) -> None:
        try:
            async with pipes() as ends, stdio_server(*ends) as (incoming, outgoing):
                await self.server.run(incoming, outgoing, self.server.create_initialization_options())
        finally:
            for call in self.asking.values():
                call.abandon()
            self.threads.shutdown(cancel_futures=True)

    async def list_tools(self, request: Request, params: object) -> types.ListToolsResult:
        try:
            tools = await asyncio.to_thread(self.guard.tools)  # a check_fn may be slow
            policy = self.guard.policy()
        except GuardError as error:  # the policy broke after the start
            raise MCPError(types.INTERNAL_ERROR, sendable(str(error))) from None
        if self.listed:
            self.listed.touch()
        return types.ListToolsResult(
            tools=[types.Tool.model_validate(for_mcp(tool, policy)) for tool in tools]
        )

    async def call_tool(
        self, request: Request, params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        if params.request_state is None and not params.input_responses:
            self.guard.limit_pages(_page_bytes(request))
            call = _CallInFlight(self.guard, self.command, params, _can_elicit(request), self.client(request))
            self.threads.submit(call.run)
        else:
            asked = self.asking.get(params.request_state or "")
            if asked is None or (asked.name, asked.arguments) != (params.name, params.arguments or {}):
                return mcp_text.reply(mcp_text.SPENT, _page_bytes(request))
            call = self.asking.pop(params.request_state or "")
            self.answer(request, call, (params.input_responses or {}).get("approval"))
        try:
            return await self.follow(request, call)
        except BaseException:  # the client cancelled, or went away
            call.abandon()
            raise

    def client(self, request: Request) -> ClientInfo:
        """By its own account."""
        params = request.session.client_params
        return ClientInfo(
            via="launch" if self.listed else "mcp",
            id=self.connection,
            name=_client_name(request),
            version=params.client_info.version[:80] if params else "",
        )

    async def follow(
        self, request: Request, call: _CallInFlight
    ) -> types.CallToolResult | types.InputRequiredResult:
        while True:
            news = await _next_news(request, call)
            if isinstance(news, Exception):
                raise news
            if isinstance(news, Result):
                return self.finish(request, call, news)
            if request.protocol_version in MODERN_PROTOCOL_VERSIONS:
                return self.park(call, news)
            response = None
            with contextlib.suppress(MCPError, ValueError, TimeoutError):
                async with asyncio.timeout(ANSWER_SECONDS):
                    asked = request.session.elicit_form(
                        news.message, news.requested_schema, request.request_id
                    )
                    response = await _with_progress(request, call, asked)
            self.answer(request, call, response)

    def finish(self, request: Request, call: _CallInFlight, result: Result) -> types.CallToolResult:
        code = result.error and result.error.code
        if code == "unknown_tool":
            raise MCPError(types.INVALID_PARAMS, model_text(result))
        waits = call.unanswered and result.status == "pending"
        if waits or (code == "declined" and call.name == "submit_plan"):
            result = mcp_text.with_command(result, self.command)
        return mcp_text.reply(result, _page_bytes(request))

    def park(self, call: _CallInFlight, question: Question) -> types.InputRequiredResult:
        if len(self.asking) >= _MOST_QUESTIONS:
            self.asking.pop(next(iter(self.asking))).abandon()
        token = secrets.token_urlsafe(24)
        self.asking[token] = call
        requests: types.InputRequests = {"approval": types.ElicitRequest(params=question)}
        return types.InputRequiredResult(input_requests=requests, request_state=token)

    def answer(self, request: Request, call: _CallInFlight, response: object) -> None:
        self.guard.name_approver(f"mcp:{_client_name(request)}")
        call.answers.put(mcp_question.verdict(response))


async def _next_news(request: Request, call: _CallInFlight) -> Question | Result | Exception:
    """With no task of its own, which would take a quick call three more turns of the event loop."""
    while True:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(PROGRESS_SECONDS):
                return await call.news.get()
        await _report_progress(request, call)


async def _with_progress(request: Request, call: _CallInFlight, work: Awaitable[T]) -> T:
    task = asyncio.ensure_future(work)
    try:
        while not (await asyncio.wait([task], timeout=PROGRESS_SECONDS))[0]:
            await _report_progress(request, call)
        return task.result()
    finally:
        task.cancel()


async def _report_progress(request: Request, call: _CallInFlight) -> None:
    """A client may give up on a call that is silent, also while its own question is open."""
    elapsed = time.monotonic() - call.started
    await request.session.report_progress(elapsed, message=f"running for {elapsed:.0f} s")


def _client_name(request: Request) -> str:
    client = request.session.client_params
    return client.client_info.name[:80] if client else "client"


def _page_bytes(request: Request) -> int | None:
    client = clients.by_mcp_name(_client_name(request))
    return client.page_bytes if client else None


def _can_elicit(request: Request) -> bool:
    client = clients.by_mcp_name(_client_name(request))
    if client and not client.answers_questions:
        return False
    capabilities = request.session.client_capabilities
    modes = capabilities.elicitation if capabilities else None
    # A client that names no mode means forms.
    return modes is not None and (modes.form is not None or modes.url is None)
