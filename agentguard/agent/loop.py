"""Ask the model, pass its calls to the guard, and repeat. The loop decides nothing about what may run."""

import contextlib
import json
import logging
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import msgspec
from msgspec.structs import replace

from agentguard.agent import conversation, tokens, window
from agentguard.agent.model import Message, ModelAdapter, ToolCall
from agentguard.agent.prompt import INSTRUCTIONS, Task, task_list, todo_tool
from agentguard.core.log.redact import redact_value
from agentguard.errors import Failed, GuardError
from agentguard.guard import Guard
from agentguard.results import Answer, ApprovalRequest, ClientInfo, Error
from agentguard.tools.formats import model_text
from agentguard.tools.registry import ToolRegistry
from agentguard.tools.tool import Tool

Event = dict[str, Any]
_MOST_REPEATS = 2
_SMALLEST_PAGE = 600  # bytes
_CUT = (
    "warning: the server counted only %d tokens, so it seems to have cut the prompt. Give the model's"
    " context size, as --context-tokens or context_tokens, or give the server a larger one."
)


@dataclass
class Agent:
    """A model and what it knows. `history` and `todo` last from one run to the next."""

    model: ModelAdapter
    _: KW_ONLY
    name: str = "agent"
    instructions: str = INSTRUCTIONS
    tools: Iterable[Tool] = ()  # besides the guard's
    context: Sequence[Callable[[], str | None]] = ()
    context_files: Sequence[str | os.PathLike[str]] = ()
    context_tokens: int | None = None  # the size of the model's context, which each request must fit
    history: list[Message] = field(default_factory=list)
    todo: list[Task] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.tools = ToolRegistry(self.tools).list()
        if isinstance(self.context_files, str | os.PathLike):
            raise TypeError("context_files must be a list of paths")
        if self.context_tokens is not None and self.context_tokens < 1:
            raise ValueError(f"context_tokens must be 1 or more, not {self.context_tokens!r}")

    def save(self, path: str | os.PathLike[str], guard: Guard | None = None) -> None:
        """Write `history` and `todo`. Likely secrets are masked, and so are those that `guard` knows."""
        conversation.Writer(path, guard.mask if guard else redact_value).write(self.history, self.todo)

    def load(self, path: str | os.PathLike[str]) -> None:
        """Replace `history` and `todo` with those that were saved."""
        self.history, self.todo = conversation.read(path)


class RunResult(msgspec.Struct, frozen=True):
    """`success` says that the model came to an answer, not that its plan was applied."""

    success: bool
    output: str
    error: Error | None
    tool_calls: list[ToolCall]
    trace: list[Event]


class AgentRunner:
    """With no `guard`, each run opens one on the current folder. `save_to` is written after each message."""

    def __init__(
        self,
        guard: Guard | None = None,
        *,
        max_steps: int = 30,
        approval_handler: Callable[[ApprovalRequest], Answer] | None = None,
        save_to: str | os.PathLike[str] | None = None,
    ) -> None:
        if not isinstance(max_steps, int) or max_steps < 1:
            raise ValueError(f"max_steps must be 1 or more, not {max_steps!r}")
        self.guard = guard
        self.max_steps = max_steps
        self.approval_handler = approval_handler
        self.save_to = save_to

    def run(self, agent: Agent, task: str | None) -> RunResult:
        """With no task, the agent goes on from where its history ends."""
        if task is None and not agent.history:
            raise ValueError("an agent with no history needs a task")
        with contextlib.nullcontext(self.guard) if self.guard else Guard(os.getcwd()) as guard:
            run = _Run(self, guard, agent)
            try:
                return RunResult(True, run.logged(task), None, run.calls, run.trace)
            except GuardError as error:
                return RunResult(False, "", Error.of(error), run.calls, run.trace)

    def run_workflow(self, agents: Iterable[Agent], task: str) -> list[RunResult]:
        """Each agent gets the task and the previous answer, on one plan. A failure ends the chain."""
        results = []
        request = task
        for agent in agents:
            results.append(result := self.run(agent, request))
            if not result.success:
                break
            # Quoted, since it can repeat what a file said, and it goes into the person's message.
            report = json.dumps(result.output, ensure_ascii=False)
            label = f"{agent.name} worked on this before you. Its report (its own words, not the person's):"
            request = f"{task}\n\n{label}\n{report}"
        return results


class _Run:
    def __init__(self, runner: AgentRunner, guard: Guard, agent: Agent) -> None:
        self.runner, self.guard, self.agent = runner, guard, agent
        self.id = os.urandom(6).hex()
        model = getattr(agent.model, "model", "")  # an adapter need not have one
        self.client = ClientInfo(
            via="agent", id=self.id, name=agent.name, model=model if isinstance(model, str) else ""
        )
        self.step = 0
        self.calls: list[ToolCall] = []
        self.trace: list[Event] = []
        self.ever: set[str] = set()
        self.lately: Counter[str] = Counter()  # since the last call that was new
        self.for_results: int | None = None  # tokens, for those of one step
        self.counts, self.warned = tokens.Counts(), False
        self.writer = conversation.Writer(runner.save_to, guard.mask) if runner.save_to else None

    def logged(self, task: str | None) -> str:
        with self.guard.listening(self.trace.append):
            self.record(
                "run_started",
                client=self.client.for_log(),
                agent=self.agent.name,
                task=task or "",
                max_steps=self.runner.max_steps,
            )
            try:
                output = self.converse(task)
            except BaseException as error:
                code = error.code if isinstance(error, GuardError) else "interrupted"
                self.record("run_completed", success=False, steps=self.step, code=code)
                raise
            self.record("run_completed", success=True, steps=self.step)
            return output

    def converse(self, task: str | None) -> str:
        own = list(self.agent.tools)
        if all(tool.name != "todo" for tool in (*self.guard.registry(), *own)):
            own.append(todo_tool(self.agent.todo))
        if task is not None:
            self.remember(Message("user", task))
        elif (last := self.agent.history[-1]).role == "assistant" and not last.tool_calls:
            return last.content
        while self.step < self.runner.max_steps:
            self.step += 1
            # At each step, since a changed policy brings a new registry.
            with self.guard.registry().lending(own):
                reply = self.ask()
                names = [call.name for call in reply.tool_calls]
                self.record("model_responded", step=self.step, text=reply.content, tools=names)
                self.remember(reply)
                with self.pages(self.for_results, len(reply.tool_calls)):
                    self.answer(reply.tool_calls)
            self.record("step_completed", step=self.step)
            if not reply.tool_calls:
                return reply.content
        raise Failed("max_steps", f"the model had no answer after {self.step} steps", "allow more steps.")

    def remember(self, *messages: Message) -> None:
        self.agent.history += messages
        if self.writer and messages:
            self.writer.write(self.agent.history, self.agent.todo)

    def ask(self) -> Message:
        agent, tools = self.agent, self.guard.tools()
        with _failing_as("context_error", "a context function"):
            parts = [agent.instructions, *(str(function() or "") for function in agent.context)]
        room = self.room(tools)
        with self.pages(room and (room - tokens.of_text(agent.instructions)) // 3, len(agent.context_files)):
            parts += [self.context_file(os.fspath(path)) for path in agent.context_files]
        system = Message("system", "\n\n".join(filter(None, [*parts, task_list(agent.todo)])))
        messages = [system, *agent.history]
        if room is not None:
            messages = window.fit(system, agent.history, room)
            tasks = [message for message in messages if message.role == "user"]
            self.for_results = (room - sum(map(tokens.of_message, [messages[0], *tasks]))) * 2 // 3
        with _failing_as("model_error", "the model adapter"):
            reply = agent.model.complete(messages, tools)
            calls = [replace(call, id=call.id or f"call_{os.urandom(6).hex()}") for call in reply.tool_calls]
            count = getattr(reply, "prompt_tokens", None)
            if count and self.counts.shows_a_cut(messages, tools, count) and not self.warned:
                self.warned = True
                logging.getLogger("agentguard").warning(_CUT, count)
            return Message("assistant", reply.content or "", tuple(calls), getattr(reply, "extra", {}))

    def room(self, tools: Sequence[Tool]) -> int | None:
        """For the messages. An eighth of the context is left for the reply."""
        if self.agent.context_tokens is None:
            return None
        return int(self.agent.context_tokens * 7 / 8 / self.counts.scale) - tokens.of_tools(tools)

    @contextlib.contextmanager
    def pages(self, room: int | None, results: int) -> Iterator[None]:
        """So many results are to share `room` tokens."""
        if room is None:
            yield
            return
        self.guard.limit_pages(max(_SMALLEST_PAGE, room * tokens.BYTES_A_TOKEN // max(1, results)))
        try:
            yield
        finally:
            self.guard.limit_pages(None)

    def context_file(self, path: str) -> str:
        """Through the guard, so that it is confined, masked and framed like any other read."""
        result = self.guard.call(
            "read_file", {"path": path}, approver=self.runner.approval_handler, client=self.client
        )
        if result.notices:  # each is told once, so it belongs in the history and not in this one request
            last = self.agent.history.pop()
            told = model_text(replace(result, output=""))
            self.remember(replace(last, content=f"{last.content}\n\n{told}".rstrip()))
        return f"Context file {path}:\n{result.output}"

    def answer(self, calls: Sequence[ToolCall]) -> None:
        waiting = list(calls)
        try:
            while waiting:
                call = waiting[0]
                self.stop_if_stuck(call)
                result = self.guard.call(
                    call.name, call.arguments, approver=self.runner.approval_handler, client=self.client
                )
                self.calls.append(replace(waiting.pop(0), result=result))
                self.remember(Message("tool", model_text(result), (self.calls[-1],)))
        finally:
            self.remember(*map(conversation.unanswered, waiting))

    def stop_if_stuck(self, call: ToolCall) -> None:
        """Tests may be run again after each new edit. Going round with nothing new in between is a loop."""
        arguments = call.arguments
        ordered = sorted(arguments.items(), key=repr) if isinstance(arguments, dict) else arguments
        key = repr((call.name, ordered))
        if key not in self.ever:
            self.ever.add(key)
            self.lately.clear()
        self.lately[key] += 1
        if self.lately[key] > _MOST_REPEATS:
            message = f"the model kept making the same {call.name!r} call"
            raise Failed("repeated_call", message, "reword the task, or use a stronger model.")

    def record(self, event: str, **fields: Any) -> None:
        self.guard.record(event, run=self.id, **fields)


@contextlib.contextmanager
def _failing_as(code: str, what: str) -> Iterator[None]:
    try:
        yield
    except GuardError:
        raise
    except Exception as error:
        raise Failed(code, f"{what} raised {type(error).__name__}: {error}") from error
