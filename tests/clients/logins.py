"""Made-up subscription logins, and a server in the makers' place that renews them."""

import base64
import json
import ssl
import subprocess
import time

from tests.clients.model import _Handler

FILES = {"claude": ".claude/.credentials.json", "codex": ".codex/auth.json"}
ACCOUNT = "account-of-the-person"
_SCOPES = ["user:inference", "user:profile"]


def _jwt(**claims):
    parts = [json.dumps(part).encode() for part in ({"alg": "none"}, claims)]
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in (*parts, b"signature"))


class Maker:
    """The scripted model's socket is also the proxy that leads here. Only the newest tokens are taken."""

    def __init__(self, room, client, seconds_left):
        self.client, self.file = client, room.home / FILES[client]
        self.issued, self.renewals, self.refuses_renewal = [], 0, False
        self._issue(seconds_left)
        self.file.parent.mkdir(exist_ok=True)
        self.file.write_text(json.dumps(self._login(seconds_left)))
        key, certificate = room.folder / "maker.key", room.folder / "maker.pem"
        making = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=maker"
        names = ["-addext", "subjectAltName=DNS:platform.claude.com,DNS:api.anthropic.com"]
        argv = [*making.split(), *names, "-keyout", key, "-out", certificate]
        subprocess.run(argv, check=True, capture_output=True)
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(certificate, key)
        url = room.model.url
        room.env |= {
            "claude": {"HTTPS_PROXY": url, "NO_PROXY": "127.0.0.1", "NODE_EXTRA_CA_CERTS": str(certificate)},
            "codex": {"CODEX_REFRESH_TOKEN_URL_OVERRIDE": f"{url}/oauth/token"},
        }[client]
        room.model.maker, room.model.RequestHandlerClass = self, _MakersHandler

    def _issue(self, seconds):
        number = len(self.issued)
        account = {"chatgpt_plan_type": "pro", "chatgpt_account_id": ACCOUNT}
        self.identity = _jwt(
            n=number, email="person@example.test", **{"https://api.openai.com/auth": account}
        )
        self.access = _jwt(n=number, exp=int(time.time()) + seconds)
        self.refresh = f"made-up-refresh-{number}"
        self.issued += [self.identity, self.access, self.refresh]

    def _login(self, seconds):
        if self.client == "claude":
            tokens = {"accessToken": self.access, "refreshToken": self.refresh}
            facts = {
                "expiresAt": int(time.time() + seconds) * 1000,
                "scopes": _SCOPES,
                "subscriptionType": "max",
            }
            return {"claudeAiOauth": tokens | facts}
        tokens = {"id_token": self.identity, "access_token": self.access, "refresh_token": self.refresh}
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        return {"OPENAI_API_KEY": None, "tokens": tokens | {"account_id": ACCOUNT}, "last_refresh": now}

    def revoke(self):
        """The access token stops working before its time."""
        self.access = "none"

    def renew(self, request):
        if self.refuses_renewal or self.refresh not in request:
            return 400, {"error": "invalid_grant"}
        self.renewals += 1
        self._issue(3600)
        tokens = {"id_token": self.identity, "access_token": self.access, "refresh_token": self.refresh}
        return 200, tokens | {"expires_in": 3600, "scope": " ".join(_SCOPES)}


class _MakersHandler(_Handler):
    def do_CONNECT(self):
        self.send_response(200)
        self.end_headers()
        try:
            with self.server.maker.tls.wrap_socket(self.connection, server_side=True) as inner:
                _MakersHandler(inner, self.client_address, self.server)
        except OSError:  # another host, for which there is no certificate
            pass

    def do_POST(self):
        maker, route = self.server.maker, self.path.partition("?")[0]
        if route.endswith("/oauth/token"):
            return self._answer(*maker.renew(self._body()))
        if self.headers.get("Authorization") != f"Bearer {maker.access}":
            self._body()
            return self._answer(
                401, {"type": "error", "error": {"type": "authentication_error", "message": "no"}}
            )
        return super().do_POST()

    do_GET = do_HEAD = do_POST

    def _body(self):
        return self.rfile.read(int(self.headers.get("Content-Length", 0))).decode(errors="replace")

    def _answer(self, status, content):
        body = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
