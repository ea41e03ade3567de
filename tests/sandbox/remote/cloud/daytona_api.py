"""Daytona's HTTP API, as far as a sandbox needs it. The shapes are those of its SDK's generated models."""

import base64
import itertools
import json
import os
import re
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from tests.sandbox.remote.cloud.service import Refusal, in_thread

_ERRORS = {"token": (401, "UNAUTHORIZED"), "quota": (429, "LIMIT_EXCEEDED"), "gone": (404, "NOT_FOUND")}
_KEPT_BYTES = 1 << 20  # of a process's log. The service too keeps only so much, and does not say how much
_PROCESS = r"/toolbox/[^/]+/processes/([^/]+)"
_ROUTES = {
    r"POST /sandboxes": "create",
    r"GET /sandboxes/batch-wait": "show",
    r"DELETE /sandboxes/([^/]+)": "delete",
    r"POST /toolbox/([^/]+)/processes": "start",
    rf"GET {_PROCESS}": "record",
    rf"POST {_PROCESS}/stdin": "write",
    rf"GET {_PROCESS}/logs": "follow",
    rf"GET {_PROCESS}/wait": "wait",
}


class _Api(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.service, url = self.server.service, urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.service.received += self.path.encode() + body
        self.body, self.query = json.loads(body or "{}"), dict(parse_qsl(url.query))
        try:
            self.service.check(self.headers.get("Authorization", "").removeprefix("Bearer "))
            for pattern, name in _ROUTES.items():
                if match := re.fullmatch(pattern, f"{self.command} {url.path}"):
                    return getattr(self, name)(*match.groups())
            raise Refusal("gone", "there is no such route")  # without its events, the SDK asks for the state
        except Refusal as refusal:
            status, code = _ERRORS[refusal.kind]
            self.reply({"message": str(refusal), "code": code, "source": "DAYTONA_API"}, status)

    do_POST = do_DELETE = do_GET

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass

    def reply(self, content, status=200):
        data = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def create(self):
        lifecycle = self.body["lifecycle_policy"]
        sandbox = self.service.create(
            image=self.body["image"],
            lifetime=lifecycle["on_timeout"] == "delete" and lifecycle["timeout_seconds"],
            is_blocked=self.body.get("network_policy") == {"block_all": True},
        )
        access = {"toolbox_proxy_url": f"{self.service.url}/toolbox", "access_token": self.service.token}
        self.reply({"id": sandbox.id, "status": "running", **access}, 201)

    def show(self):
        name = self.query["ids"]
        status = "running" if self.service.sandboxes[name].is_alive else "deleted"
        sizes = dict.fromkeys(["cores_max", "cpu", "disk_mib", "memory_mib"], 1)
        fixed = {"class": "linux", "region_id": "here", "port_map": [], **sizes}
        self.reply({"sandboxes": [{"id": name, "name": name, "status": status, **fixed}]})

    def delete(self, name):
        self.service.remove(name)
        self.reply({})

    def start(self, sandbox):
        name = os.urandom(8).hex()
        assert self.body["stdin"] == "open"
        self.service.executions[name] = self.service.sandboxes[sandbox].start(self.body["argv"])
        self.record(name)

    def record(self, name):
        state = "running" if self.service.executions[name].status is None else "terminal"
        fixed = {"createdAt": "2020-01-01T00:00:00Z", "cwd": "/", "keepLogs": "on_exit_ttl", "kind": "exec"}
        self.reply({"id": name, "state": state, "stdin": "open", "truncatedHead": False, **fixed})

    def write(self, name):
        data = base64.b64decode(self.body["data"])
        self.service.received += data
        self.service.executions[name].write(data, self.body["eof"])
        self.reply({})

    def wait(self, name):
        self.reply({"reason": "exited", "exitCode": self.service.executions[name].wait()})

    def follow(self, name):
        assert (self.query["follow"], self.query["encoding"]) == ("true", "base64")
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Connection", "close")
        self.end_headers()
        execution = self.service.executions[name]
        for number in itertools.count(int(self.query.get("cursor", 0))):
            cursor = str(number + 1)
            if not (frame := execution.frame(number)):
                self.event("eof", cursor=cursor)
                return
            if sum(len(data) for _, data in execution.frames[number:]) > _KEPT_BYTES:
                self.event("warning", cursor=cursor, message="evicted", firstAvailableCursor=cursor)
            else:
                channel, data = ("stdout", "stderr")[frame[0] - 1], base64.b64encode(frame[1]).decode()
                self.event("log", cursor=cursor, channel=channel, data=data, timestamp=0)

    def event(self, kind, **fields):
        self.wfile.write(f"event: {kind}\ndata: {json.dumps(fields)}\n\n".encode())


@contextmanager
def serving(service):
    """Yields the variables that lead the SDK here."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Api) as server:
        server.service = service
        in_thread(server.serve_forever)
        service.lead_to(server.server_port)
        try:
            yield {"DAYTONA_V2_API_URL": service.url, "DAYTONA_API_KEY": service.token}
        finally:
            server.shutdown()
