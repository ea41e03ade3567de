"""Network commands through each real client's own shell tool, against a registry on the room's loopback."""

import json
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from tests.clients.model import DONE, _Handler
from tests.clients.room import TOOLS
from tests.clients.test_wrap import client, headless, patient_shell, use_policy  # noqa: F401
from tests.support import git, logged, populate, repository

pytestmark = pytest.mark.slow


def serve(room):
    """An npm package, a wheel and a repository, beneath /files/ on the scripted model's port."""
    files, url = room.folder / "files", f"{room.model.url}/files"
    manifest = {"name": "kumquat", "version": "1.0.0"}
    listed = {"1.0.0": manifest | {"dist": {"tarball": f"{url}/kumquat.tgz"}}}
    index = {"name": "kumquat", "dist-tags": {"latest": "1.0.0"}, "versions": listed}
    wheel = "kumquat-1.0-py3-none-any.whl"
    pages = {"npm/kumquat": json.dumps(index), "pypi/kumquat": f'<a href="{url}/{wheel}">{wheel}</a>'}
    populate(files, pages | {"package/package.json": json.dumps(manifest)})
    with tarfile.open(files / "kumquat.tgz", "w:gz") as archive:
        archive.add(files / "package", "package")
    with zipfile.ZipFile(files / wheel, "w") as archive:
        archive.writestr("kumquat.py", "")
        about = "kumquat-1.0.dist-info"
        archive.writestr(f"{about}/METADATA", "Metadata-Version: 2.1\nName: kumquat\nVersion: 1.0\n")
        archive.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{about}/RECORD", "")
    repository(files / "upstream", {"theirs.txt": "fetched from upstream\n"})
    git(files / "upstream", "update-server-info")

    class Files(_Handler):
        def do_GET(self):
            if not self.path.startswith("/files/"):
                return super().do_GET()
            path = room.folder / self.path.partition("?")[0].strip("/")
            body = path.read_bytes() if path.is_file() else b""
            self.send_response(200 if path.is_file() else 404)
            self.send_header("Content-Type", "text/html")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            return self.wfile.write(body)

    room.model.RequestHandlerClass = Files
    return url


def test_npm_pip_and_git_reach_a_listed_host(room, ws, version, client, guard):  # noqa: F811
    url, pip = serve(room), Path(sys.executable).with_name("pip")
    for name, program in {"npm": TOOLS / "node/bin/npm", "pip": pip}.items():
        (room.folder / "bin" / name).symlink_to(program)
    populate(ws, {"package.json": "{}"})
    use_policy(room, f'network.allow = ["{room.model.url.removeprefix("http://")}"]')
    commands = [
        f"npm install --no-audit --registry={url}/npm/ kumquat",
        f"pip --no-cache-dir install --target=vendor --index-url={url}/pypi/ kumquat",
        f"git -c gc.auto=0 fetch {url}/upstream/.git && git show FETCH_HEAD:theirs.txt > fetched.txt",
    ]
    if version == "opencode2":  # which keeps every loopback address from the proxy
        commands.insert(0, "unset NO_PROXY no_proxy")
    script = "; ".join([f"PATH={room.folder}/bin:$PATH", *commands])
    room.model.script = [patient_shell(version, script)]
    done = room.run(*headless(client))
    assert DONE in done.stdout, done.stderr
    assert [it["reason"] for it in logged(guard, "program_started") if not it["allowed"]] == []
    for path in ("node_modules/kumquat/package.json", "vendor/kumquat.py"):
        assert guard.call("read_file", {"path": path}).status == "ok", room.model.results
    assert "+fetched from upstream" in guard.diff()
