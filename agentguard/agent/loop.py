"""Ask the model, pass its calls to the guard, and repeat. The loop decides nothing about what may run."""

import contextlib
import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import msgspec
from msgspec.structs import replace

from agentguard.agent.model import Message, ModelAdapter, ToolCall
from agentguard.agent.prompt import INSTRUCTIONS, Task, task_list, todo_tool
from agentguard.errors import Failed, GuardError
from agentguard.guard import Guard
from agentguard.results import Answer, ApprovalRequest, Error
from agentguard.tools.formats import model_text
from agentguard.tools.registry import ToolRegistry
from agentguard.tools.tool import Tool

Event = dict[str, Any]
_MOST_REPEATS = 2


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
    history: list[Message] = field(default_factory=list)
    todo: list[Task] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.tools = ToolRegistry(self.tools).list()
        if isinstance(self.context_files, str | os.PathLike):
            raise TypeError("context_files must be a list of paths")


class RunResult(msgspec.Struct, frozen=True):
    """`success` says that the model came to an answer, not that its plan was applied."""

    success: bool
    output: str
    error: Error | None
    tool_calls: list[ToolCall]
    trace: list[Event]


class AgentRunner:
    """With no `guard`, each run opens one on the current folder."""

    def __init__(
        self,
        guard: Guard | None = None,
        *,
        max_steps: int = 30,
        approval_handler: Callable[[ApprovalRequest], Answer] | None = None,
    ) -> None:
        if not isinstance(max_steps, int) or max_steps < 1:
            raise ValueError(f"max_steps must be 1 or more, not {max_steps!r}")
        self.guard = guard
        self.max_steps = max_steps
        self.approval_handler = approval_handler

    def run(self, agent: Agent, task: str) -> RunResult:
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
        self.step = 0
        self.calls: list[ToolCall] = []
        self.trace: list[Event] = []
        self.ever: set[str] = set()
        self.lately: Counter[str] = Counter()  # since the last call that was new

    def logged(self, task: str) -> str:
        with self.guard.listening(self.trace.append):
            self.record("run_started", agent=self.agent.name, task=task, max_steps=self.runner.max_steps)
            try:
                output = self.converse(task)
            except BaseException as error:
                code = error.code if isinstance(error, GuardError) else "interrupted"
                self.record("run_completed", success=False, steps=self.step, code=code)
                raise
            self.record("run_completed", success=True, steps=self.step)
            return output

    def converse(self, task: str) -> str:
        own = list(self.agent.tools)
        if all(tool.name != "todo" for tool in (*self.guard.registry(), *own)):
            own.append(todo_tool(self.agent.todo))
        self.agent.history.append(Message("user", task))
        while self.step < self.runner.max_steps:
            self.step += 1
            # At each step, since a changed policy brings a new registry.
            with self.guard.registry().lending(own):
                reply = self.ask()
                names = [call.name for call in reply.tool_calls]
                self.record("model_responded", step=self.step, text=reply.content, tools=names)
                self.agent.history.append(reply)
                self.answer(reply.tool_calls)
            self.record("step_completed", step=self.step)
            if not reply.tool_calls:
                return reply.content
        raise Failed("max_steps", f"the model had no answer after {self.step} steps", "allow more steps.")

    def ask(self) -> Message:
        agent = self.agent
        with _failing_as("context_error", "a context function"):
            parts = [agent.instructions, *(str(function() or "") for function in agent.context)]
        parts += [
            *(self.context_file(os.fspath(path)) for path in agent.context_files),
            task_list(agent.todo),
        ]
        messages = [Message("system", "\n\n".join(filter(None, parts))), *agent.history]
        tools = self.guard.tools()
        with _failing_as("model_error", "the model adapter"):
            reply = agent.model.complete(messages, tools)
            calls = [replace(call, id=call.id or f"call_{os.urandom(6).hex()}") for call in reply.tool_calls]
            return Message("assistant", reply.content or "", tuple(calls))

    def context_file(self, path: str) -> str:
        """Through the guard, so that it is confined, masked and framed like any other read."""
        result = self.guard.call("read_file", {"path": path}, approver=self.runner.approval_handler)
        if result.notices:  # each is told once, so it belongs in the history and not in this one request
            last = self.agent.history[-1]
            told = model_text(replace(result, output=""))
            self.agent.history[-1] = replace(last, content=f"{last.content}\n\n{told}".rstrip())
        return f"Context file {path}:\n{result.output}"

    def answer(self, calls: Sequence[ToolCall]) -> None:
        waiting = list(calls)
        try:
            while waiting:
                call = waiting[0]
                self.stop_if_stuck(call)
                result = self.guard.call(call.name, call.arguments, approver=self.runner.approval_handler)
                self.calls.append(replace(waiting.pop(0), result=result))
                self.agent.history.append(Message("tool", model_text(result), (self.calls[-1],)))
        finally:
            # Servers refuse a history in which a call has no answer, and a later turn needs this one.
            self.agent.history += [Message("tool", "no result: the run was stopped", (c,)) for c in waiting]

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
