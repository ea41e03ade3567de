"""A scripted model that speaks Anthropic's, OpenAI's and Google's wire shapes, and keeps every request."""

import itertools
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

DONE = "The script has ended."
_ids = itertools.count(1)


class Call(NamedTuple):
    """`arguments` is a string for a tool that takes free text. Only Codex has namespaces."""

    name: str
    arguments: dict | str
    namespace: str | None = None


class Request(NamedTuple):
    path: str
    headers: dict  # with names in lower case
    text: str

    @property
    def body(self):
        return json.loads(self.text or "{}")

    @property
    def tools(self):
        """The names of the tools on offer; in a namespace, `NAMESPACE.NAME`."""
        body = self.body
        added = [it for it in body.get("input", []) if it.get("type") == "additional_tools"]
        names = []
        for tool in [tool for holder in (body, *added) for tool in holder.get("tools") or []]:
            if "functionDeclarations" in tool:
                names += [it["name"] for it in tool["functionDeclarations"]]
            elif "tools" in tool:
                names += [f"{tool['name']}.{it['name']}" for it in tool["tools"]]
            else:
                names.append(tool.get("name") or tool.get("type") or next(iter(tool)))
        return names

    @property
    def results(self):
        """The text of each tool result in the conversation, oldest first."""
        body = self.body
        found = [it["output"] for it in body.get("input", []) if it.get("type", "").endswith("_output")]
        for message in body.get("messages", []):
            blocks = message["content"] if isinstance(message["content"], list) else []
            found += [it["content"] for it in blocks if it["type"] == "tool_result"]
        for message in body.get("contents", []):
            answers = [it["functionResponse"] for it in message["parts"] if "functionResponse" in it]
            found += ["\n".join(map(str, it["response"].values())) for it in answers]
        return [it if isinstance(it, str) else "\n".join(part.get("text", "") for part in it) for it in found]


class Model(ThreadingHTTPServer):
    """Answers each request that offers tools with the next step of `script`, and any other with text.

    A step is a `Call`, text that ends the turn, or a function from the `Request` to one of those.
    """

    def __init__(self, listener):
        super().__init__(listener.getsockname(), _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket = listener
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self.script, self.requests = [], []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    @property
    def turns(self):
        """The requests that offered tools."""
        return [request for request in self.requests if request.tools]

    @property
    def results(self):
        return self.turns[-1].results

    def next_step(self, request):
        step = self.script.pop(0) if request.tools and self.script else DONE
        return step(request) if callable(step) else step


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        text = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        request = Request(self.path, {name.lower(): value for name, value in self.headers.items()}, text)
        self.server.requests.append(request)
        route = self.path.partition("?")[0]
        shape = next((shape for end, shape in _SHAPES.items() if route.endswith(end)), None)
        if route.endswith("/alpha/search"):
            kind, reply = "application/json", json.dumps({"output": DONE})
        elif shape is None:
            kind, reply = "application/json", json.dumps({"input_tokens": len(text) // 3})
        else:
            kind, reply = "text/event-stream", shape(self.server.next_step(request), f"id_{next(_ids)}")
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(reply.encode())))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(reply.encode())

    do_GET = do_HEAD = do_POST

    def log_message(self, *arguments):
        pass


def _events(**events):
    typed = [{"type": name.replace("__", ".")} | fields for name, fields in events.items()]
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in typed)


def _anthropic(step, id):
    if isinstance(step, Call):
        block, stop = {"type": "tool_use", "id": id, "name": step.name, "input": {}}, "tool_use"
        delta = {"type": "input_json_delta", "partial_json": json.dumps(step.arguments)}
    else:
        block, stop, delta = {"type": "text", "text": ""}, "end_turn", {"type": "text_delta", "text": step}
    usage = {"input_tokens": 10, "output_tokens": 10}
    message = {"id": id, "type": "message", "role": "assistant", "model": "m", "content": [], "usage": usage}
    return _events(
        message_start={"message": message},
        content_block_start={"index": 0, "content_block": block},
        content_block_delta={"index": 0, "delta": delta},
        content_block_stop={"index": 0},
        message_delta={"delta": {"stop_reason": stop}, "usage": usage},
        message_stop={},
    )


def _openai(step, id):
    if isinstance(step, Call):
        item = {"call_id": id, "name": step.name} | ({"namespace": step.namespace} if step.namespace else {})
        if isinstance(step.arguments, str):
            item |= {"type": "custom_tool_call", "input": step.arguments}
        else:
            item |= {"type": "function_call", "arguments": json.dumps(step.arguments)}
    else:
        content = [{"type": "output_text", "text": step}]
        item = {"type": "message", "role": "assistant", "id": id, "content": content}
    usage = {"input_tokens": 10, "output_tokens": 10, "total_tokens": 20}  # or opencode asks again
    response = {"response": {"id": id, "usage": usage}}
    return _events(
        response__created=response, response__output_item__done={"item": item}, response__completed=response
    )


def _google(step, id):
    is_call = isinstance(step, Call)
    part = {"functionCall": {"name": step.name, "args": step.arguments}} if is_call else {"text": step}
    candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
    return f"data: {json.dumps({'candidates': [candidate]})}\n\n"


_SHAPES = {"/messages": _anthropic, "/responses": _openai, ":streamGenerateContent": _google}
