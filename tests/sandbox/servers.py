"""Loopback servers that note what reaches them."""

import os
import socketserver
import ssl
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler


@contextmanager
def web_server(pages=None, tls=None):
    """Answers with `pages[path]`, or else with the request's body. As a proxy, it tunnels to itself."""

    class Handler(BaseHTTPRequestHandler):
        def setup(self):
            super().setup()
            server.connections += 1

        def do_GET(self):
            server.requests.append((self.requestline, dict(self.headers)))
            body = (pages or {}).get(self.path) or self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_GET

        def do_CONNECT(self):
            server.requests.append((self.requestline, dict(self.headers)))
            self.send_response(407 if self.path.startswith("closed.") else 200)
            self.end_headers()
            self.close_connection = False

        def log_message(self, *arguments):
            pass

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.port, server.connections, server.requests = server.server_address[1], 0, []
        server.daemon_threads = True
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def self_signed(pem):
    """A server's context for 127.0.0.1. Its certificate is written to `pem`."""
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=model -days 1"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", f"{pem}.key", "-out", pem]
    subprocess.run([*make.split(), *names], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem, f"{pem}.key")
    return context


def clear_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
