"""A chat-completions server on loopback that gives scripted answers."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def says(text=None, *calls, finish="stop"):
    wire = [
        {"id": f"id{n}", "function": {"name": name, "arguments": a if isinstance(a, str) else json.dumps(a)}}
        for n, (name, a) in enumerate(calls)
    ]
    return 200, {"choices": [{"finish_reason": finish, "message": {"content": text, "tool_calls": wire}}]}


@contextlib.contextmanager
def model_server(*answers):
    """Yields the base URL and the requests so far. An answer is (status, body[, headers]) or a function."""
    waiting, requests = list(answers), []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}"
            requests.append(json.loads(body) | {"path": self.path, "key": self.headers["Authorization"]})
            answer = waiting.pop(0)
            if callable(answer):
                answer(self)
                return
            self.send_response(answer[0])
            for name, value in dict(*answer[2:]).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(answer[1] if isinstance(answer[1], bytes) else json.dumps(answer[1]).encode())

        do_GET = do_POST

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1", requests
        finally:
            server.shutdown()


def streams(*pieces, end=b"data: [DONE]\n\n"):
    """A piece is a delta, a whole chunk if it has `choices` or `error`, or a function to call in between."""

    def answer(handler):
        handler.send_response(200)
        handler.send_header("Content-Type", "text/event-stream; charset=utf-8")
        handler.end_headers()
        for piece in pieces:
            if callable(piece):
                piece()
                continue
            chunk = piece if {"choices", "error"} & piece.keys() else {"choices": [{"delta": piece}]}
            event = f": a comment\r\ndata: {json.dumps(chunk, ensure_ascii=False)}\r\n\r\n".encode()
            for at in range(0, len(event), 7):
                handler.wfile.write(event[at : at + 7])
        handler.wfile.write(end)

    return answer
