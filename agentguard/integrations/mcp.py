"""The guard's tools over MCP on standard input and output.

Each call runs once, in a thread. When the guard wants approval that thread waits, and the question goes to
the client: as a request of ours in the `initialize` revisions, or in the stateless one as a result that the
client answers by calling again. That second call starts nothing. It only hands the answer to the thread
that asked, through a token that works once, so an answer cannot be replayed or moved to another diff.
"""

import asyncio
import contextlib
import importlib.metadata
import queue
import secrets
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp.shared.exceptions import MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from agentguard.errors import GuardError
from agentguard.guard import Guard
from agentguard.integrations import mcp_text
from agentguard.integrations.mcp_pipes import pipes
from agentguard.results import Answer, ApprovalRequest, Result
from agentguard.tools.formats import FORMATS, sendable

ANSWER_SECONDS = 600.0
PROGRESS_SECONDS = 2.0
_MOST_CALLS = 128
_MOST_QUESTIONS = 16

Request = ServerRequestContext[Any]


class _Call:
    """One `Guard.call` in flight."""

    def __init__(self, params: types.CallToolRequestParams, can_ask: bool) -> None:
        self.name, self.arguments = params.name, params.arguments or {}
        self.can_ask = can_ask
        self.started = time.monotonic()
        self.loop = asyncio.get_running_loop()
        self.news: asyncio.Queue[ApprovalRequest | Result | Exception] = asyncio.Queue()
        self.answers: queue.SimpleQueue[Answer] = queue.SimpleQueue()
        self.cancel = threading.Event()
        self.unanswered = False

    def run(self, guard: Guard) -> None:
        try:
            self.tell(guard.call(self.name, self.arguments, approver=self.ask, cancel=self.cancel))
        except Exception as error:
            self.tell(error)

    def ask(self, request: ApprovalRequest) -> Answer:
        answer = None
        # After one lapse there are no more questions: a late answer would be taken for the next one's.
        if self.can_ask and not self.unanswered and not self.cancel.is_set():
            self.tell(request)
            with contextlib.suppress(queue.Empty):
                answer = self.answers.get(timeout=ANSWER_SECONDS)
        self.unanswered |= answer is None
        return answer

    def tell(self, news: ApprovalRequest | Result | Exception) -> None:
        self.loop.call_soon_threadsafe(self.news.put_nowait, news)

    def abandon(self) -> None:
        self.cancel.set()
        self.answers.put(None)


class GuardServer:
    """`command` is how a person reaches this workspace and plan: `agentguard -C ... --plan ...`."""

    def __init__(self, guard: Guard, command: str) -> None:
        self.guard, self.command = guard, command
        guard.take_pictures()
        self.threads = ThreadPoolExecutor(_MOST_CALLS)
        self.asking: dict[str, _Call] = {}
        self.server = Server(
            "agentguard",
            version=_version(),
            instructions=mcp_text.INSTRUCTIONS,
            on_list_tools=self.list_tools,
            on_call_tool=self.call_tool,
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
        except GuardError as error:  # the policy broke after the start
            raise MCPError(types.INTERNAL_ERROR, sendable(str(error))) from None
        listed = [types.Tool.model_validate(FORMATS["mcp"](tool)) for tool in tools]
        return types.ListToolsResult(tools=listed)

    async def call_tool(
        self, request: Request, params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        if params.request_state is None and not params.input_responses:
            call = _Call(params, _can_elicit(request))
            self.threads.submit(call.run, self.guard)
        else:
            asked = self.asking.get(params.request_state or "")
            if asked is None or (asked.name, asked.arguments) != (params.name, params.arguments or {}):
                return mcp_text.reply(mcp_text.SPENT)
            call = self.asking.pop(params.request_state or "")
            self.answer(request, call, (params.input_responses or {}).get("approval"))
        try:
            return await self.follow(request, call)
        except BaseException:  # the client cancelled, or went away
            call.abandon()
            raise

    async def follow(self, request: Request, call: _Call) -> types.CallToolResult | types.InputRequiredResult:
        while True:
            try:
                async with asyncio.timeout(PROGRESS_SECONDS):
                    news = await call.news.get()
            except TimeoutError:
                elapsed = time.monotonic() - call.started
                await request.session.report_progress(elapsed, message=f"running for {elapsed:.0f} s")
                continue
            if isinstance(news, Exception):
                raise news
            if isinstance(news, Result):
                return mcp_text.reply(mcp_text.with_command(news, self.command) if call.unanswered else news)
            question = mcp_text.question(news, self.command)
            if question is None:
                call.answers.put(None)
                continue
            if request.protocol_version in MODERN_PROTOCOL_VERSIONS:
                return self.park(call, question)
            response = None
            with contextlib.suppress(MCPError, ValueError, TimeoutError):
                async with asyncio.timeout(ANSWER_SECONDS):
                    response = await request.session.elicit_form(
                        question.message, question.requested_schema, request.request_id
                    )
            self.answer(request, call, response)

    def park(self, call: _Call, question: types.ElicitRequestFormParams) -> types.InputRequiredResult:
        if len(self.asking) >= _MOST_QUESTIONS:
            self.asking.pop(next(iter(self.asking))).abandon()
        token = secrets.token_urlsafe(24)
        self.asking[token] = call
        requests: types.InputRequests = {"approval": types.ElicitRequest(params=question)}
        return types.InputRequiredResult(input_requests=requests, request_state=token)

    def answer(self, request: Request, call: _Call, response: object) -> None:
        client = request.session.client_params
        self.guard.name_approver(f"mcp:{client.client_info.name[:80] if client else 'client'}")
        call.answers.put(mcp_text.verdict(response))


def _version() -> str:
    try:
        return importlib.metadata.version("agentguard")
    except importlib.metadata.PackageNotFoundError:  # run from a checkout
        return "unknown"


def _can_elicit(request: Request) -> bool:
    capabilities = request.session.client_capabilities
    modes = capabilities.elicitation if capabilities else None
    # A client that names no mode means forms.
    return modes is not None and (modes.form is not None or modes.url is None)
