"""The manual's recipe for a push with a token, against a real git server on loopback."""

import base64
import os
import re
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from agentguard import Guard
from tests.docs.manual import page
from tests.sandbox.servers import clear_proxies
from tests.support import approve, git, logged, repository, run


@pytest.fixture
def token(monkeypatch):
    monkeypatch.setenv("GIT_TOKEN", os.urandom(16).hex())
    return os.environ["GIT_TOKEN"]


@pytest.fixture
def address(tmp_path, token):
    """Of `git http-backend`, behind a check of the token."""
    login = "Basic " + base64.b64encode(f"token:{token}".encode()).decode()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.headers["Authorization"] != login:
                self.wfile.write(b"HTTP/1.0 401 No\r\nWWW-Authenticate: Basic\r\n\r\n")
                return
            path, _, query = self.path.partition("?")
            request = {"PATH_INFO": path, "QUERY_STRING": query, "REQUEST_METHOD": self.command}
            request |= {"CONTENT_TYPE": self.headers["Content-Type"] or "", "REMOTE_USER": "token"}
            settings = {"GIT_PROJECT_ROOT": str(tmp_path), "GIT_HTTP_EXPORT_ALL": "1"}
            body = self.rfile.read(int(self.headers["Content-Length"] or 0))
            variables = os.environ | request | settings
            answer = subprocess.check_output(["git", "http-backend"], input=body, env=variables)
            self.wfile.write(b"HTTP/1.0 200 OK\r\n" + answer)

        do_POST = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_push_waits_and_only_it_gets_the_token(ws, tmp_path, monkeypatch, token, address):
    clear_proxies(monkeypatch)
    recipe = page("git.md").partition("## Pushing with a token")[2]
    toml, command = re.findall(r"(?s)```\w+\n(.*?)```", recipe)[:2]
    git(tmp_path, "init", "-q", "--bare", "remote.git")
    repository(ws, {"a.txt": "one\n"})
    git(ws, "remote", "add", "origin", f"http://{address}/remote.git")
    subprocess.run(["sh", "-c", command.replace("https://git.example.org", f"http://{address}")], cwd=ws)
    (tmp_path / "push.toml").write_text(toml.replace("git.example.org:443", address))
    with Guard(ws, tmp_path / "push.toml") as guard:
        run(guard, "git ls-remote origin")
        assert "could not read Username" in approve(guard).data["actions"][0]["stderr"]
        assert run(guard, 'echo "[$GIT_TOKEN]" | tee a.txt; git commit -qam two').data["stdout"] == "[]\n"
        assert run(guard, "git push origin main").plan.actions
        assert git(tmp_path / "remote.git", "for-each-ref") == ""
        assert approve(guard).data["actions"][0]["exit_code"] == 0
        assert git(tmp_path / "remote.git", "log", "--format=%s", "main") == "two\nstart\n"
        assert token not in str(logged(guard))
