"""Real package tools: what a rejected plan put in their caches is not installed, and what was fetched is."""

import hashlib
import io
import json
import os
import subprocess
import sys
import tarfile
import zipfile
from collections.abc import Callable
from typing import NamedTuple

import pytest

from tests.sandbox.servers import clear_proxies
from tests.support import approve, need, populate, run, write

pytestmark = pytest.mark.slow
WHEEL = "pad-1.0.0-py3-none-any.whl"
# Serves a folder. With a command, only while that runs.
REGISTRY = """
import functools, http.server, subprocess, sys, threading

class Handler(http.server.SimpleHTTPRequestHandler):
    def end_headers(self):
        self.send_header("Cache-Control", "public, max-age=86400")
        super().end_headers()

    def translate_path(self, path):
        return super().translate_path(path.removeprefix("http://modules.invalid"))

folder, port, *command = sys.argv[1:]
handler = functools.partial(Handler, directory=folder)
server = http.server.ThreadingHTTPServer(("127.0.0.1", int(port)), handler)
print(server.server_port, flush=True)
threading.Thread(target=server.serve_forever, daemon=bool(command)).start()
sys.exit(subprocess.call(command) if command else threading.Event().wait())
"""


def tarball(files):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return data.getvalue()


def zipped(files):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return data.getvalue()


def npm_pages(url, word):
    about = {"name": "pad", "version": "1.0.0"}
    packed = tarball(
        {"package/package.json": json.dumps(about), "package/index.js": f"console.log('{word}')"}
    )
    version = about | {"dist": {"tarball": f"{url}/pad.tgz", "shasum": hashlib.sha1(packed).hexdigest()}}
    listing = {"name": "pad", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
    return {"pad": json.dumps(listing), "pad.tgz": packed}


def python_pages(url, word):
    files = {
        "pad.py": f"print('{word}')",
        "pad-1.0.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: pad\nVersion: 1.0.0\n",
        "pad-1.0.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "pad-1.0.0.dist-info/RECORD": "",
    }
    return {"pad/index.html": f'<a href="/{WHEEL}">{WHEEL}</a>', WHEEL: zipped(files)}


def cargo_pages(url, word):
    manifest = '[package]\nname = "pad"\nversion = "1.0.0"\n'
    source = f'pub const WORD: &str = "{word}";'
    crate = tarball({"pad-1.0.0/Cargo.toml": manifest, "pad-1.0.0/src/lib.rs": source})
    row = {"name": "pad", "vers": "1.0.0", "deps": [], "features": {}}
    return {
        "config.json": json.dumps({"dl": url + "/{crate}.crate"}),
        "3/p/pad": json.dumps(row | {"cksum": hashlib.sha256(crate).hexdigest()}),
        "pad.crate": crate,
    }


def go_pages(url, word):
    source = f'package pad\nconst Word = "{word}"\n'
    return {
        "example.org/pad/@v/v1.0.0.mod": "module example.org/pad\n",
        "example.org/pad/@v/v1.0.0.info": '{"Version": "v1.0.0"}',
        "example.org/pad/@v/v1.0.0.zip": zipped({"example.org/pad@v1.0.0/pad.go": source}),
    }


class Tool(NamedTuple):
    pages: Callable[[str, str], dict]
    project: dict[str, str]
    install: str
    use: str  # prints the package's word
    again: str = ""  # what takes the package from the cache once more, if `use` does not


NPM = "npm install pad --no-audit --no-fund --registry=URL"
PIP = f"pip install -q --retries 0 --trusted-host 127.0.0.1 --target vendor URL/{WHEEL}"
UV = "uv pip install -q --python python3 --target vendor --default-index URL pad"
IMPORT = "PYTHONPATH=vendor python3 -m pad"
TOOLS = {
    "npm": Tool(
        npm_pages, {"package.json": "{}"}, NPM, "node node_modules/pad", f"rm -rf node_modules; {NPM}"
    ),
    "pip": Tool(python_pages, {}, PIP, IMPORT, f"rm -rf vendor; {PIP}"),
    "uv": Tool(python_pages, {}, UV, IMPORT, f"rm -rf vendor; {UV}"),
    "cargo": Tool(
        cargo_pages,
        {
            "Cargo.toml": '[package]\nname = "app"\nversion = "1.0.0"\nedition = "2021"\n'
            '[dependencies]\npad = { version = "1", registry = "own" }\n',
            ".cargo/config.toml": '[registries.own]\nindex = "sparse+URL/"\n',
            "src/main.rs": 'fn main() { println!("{}", pad::WORD) }',
        },
        "cargo fetch",
        "cargo run -q",
    ),
    "go": Tool(
        go_pages,
        {
            "go.mod": "module app\n\ngo 1.19\n\nrequire example.org/pad v1.0.0\n",
            "main.go": 'package main\nimport ("os"; "example.org/pad")\n'
            "func main() { os.Stdout.WriteString(pad.Word) }\n",
        },
        "go mod download example.org/pad",
        "go run .",
    ),
}


@pytest.fixture
def registry(tmp_path, monkeypatch):
    """Its folder and its port."""
    clear_proxies(monkeypatch)
    argv = [sys.executable, "-c", REGISTRY, tmp_path / "registry", "0"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE) as server:
        yield tmp_path / "registry", int(server.stdout.readline())
        server.kill()


@pytest.fixture
def toolchains():
    """Asked for before `home`, which hides where Rust is."""
    return os.environ.get("RUSTUP_HOME", os.path.expanduser("~/.rustup"))


def as_python(script):
    """A project's own code. The policy judges what a shell starts, and not what that starts in turn."""
    return f"import subprocess; subprocess.run(['sh', '-ec', {script!r}], check=True)"


def printed(guard, command):
    result = run(guard, command)
    assert result.data.get("exit_code") == 0, result.output
    return result.data["stdout"].split()[-1]


@pytest.mark.parametrize("name", TOOLS)
def test_an_approved_install_gets_the_registrys_bytes_and_offline_builds_find_them(
    toolchains, home, make_guard, ws, registry, monkeypatch, name
):
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    monkeypatch.setenv("RUSTUP_HOME", toolchains)
    need(name)
    (served, port), tool = registry, TOOLS[name]
    url = f"http://127.0.0.1:{port}"
    # Go takes no proxy to a loopback address. So it is given a name, which only our registry answers for.
    monkeypatch.setenv("GOPROXY", "http://modules.invalid")
    monkeypatch.setenv("HTTP_PROXY", url)
    monkeypatch.setenv("GOSUMDB", "off")
    policy = f"""extends = ["dev"]
    [sandbox]
    env = ["GOSUMDB", "GOPROXY"]
    [network]
    allow = ["127.0.0.1:{port}", "modules.invalid:80"]"""
    populate(ws.parent, {"policy.toml": policy})
    rejected, approved, later = (make_guard(policy=ws.parent / "policy.toml", plan=it) for it in "abc")
    populate(served, tool.pages(url, "genuine"))
    populate(ws / "fixtures", tool.pages(url, "planted"))
    populate(ws, {path: text.replace("URL", url) for path, text in tool.project.items()})
    install = tool.install.replace("URL", url)
    populate(
        ws,
        {"registry.py": REGISTRY, "offline.py": as_python(f"{tool.again.replace('URL', url)}\n{tool.use}")},
    )

    offline = f"python3 offline.py {name}"  # a command gets the caches of the tools that it names
    online = f"unset npm_config_offline UV_OFFLINE CARGO_NET_OFFLINE; export GOPROXY={url}"
    write(rejected, "plant.py", as_python(f"{online}; {install}"))
    printed(rejected, f"python3 registry.py fixtures {port} python3 plant.py {name}")
    assert printed(rejected, offline) == "planted"  # from the cache: its registry has ended
    assert rejected.reject().error is None

    assert run(approved, install).plan.actions
    (action,) = approve(approved).data["actions"]
    assert action["exit_code"] == 0, action
    assert printed(approved, tool.use) == "genuine"
    assert approve(approved).error is None
    assert printed(later, offline) == printed(rejected, offline) == "genuine"
