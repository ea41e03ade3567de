"""Real dev servers, each with an app that shows the words in its file `words.*`."""

import json
import shutil
import subprocess
from contextlib import contextmanager

from tests.cli.sessions import AGENTGUARD
from tests.clients.room import TOOLS
from tests.support import need, repository

_VITE = {
    ".gitignore": "node_modules\n",
    "package.json": json.dumps({"type": "module", "scripts": {"dev": "vite --strictPort"}}),
    "index.html": '<p></p><script type="module" src="/main.js"></script>\n',
    "main.js": """import * as words from "./words.js";
document.querySelector("p").textContent = Object.values(words).join(" ");
""",
}


def vite_app(folder, files):
    """As after `npm install`. `npm run dev` serves it."""
    need("npm", str(TOOLS / "vite/bin/vite"))
    repository(folder, _VITE | files)
    shutil.copytree(TOOLS / "vite/lib/node_modules", folder / "node_modules", symlinks=True)
    (folder / "node_modules/.bin").mkdir()
    (folder / "node_modules/.bin/vite").symlink_to("../vite/bin/vite.js")


@contextmanager
def published(workspace, port):
    argv = [*AGENTGUARD, "-C", workspace, "jobs", "--publish", str(port)]
    with subprocess.Popen(argv, stderr=subprocess.PIPE, text=True) as process:
        try:
            address = f"http://127.0.0.1:{port}/"
            assert address in process.stderr.readline()
            yield address
        finally:
            process.kill()


def open_app(browser, address):
    page = browser.new_page()
    page.set_default_timeout(60_000)
    page.add_init_script("console.debug = (said) => (window.isConnected ||= said === '[vite] connected.')")
    page.goto(address)
    return page


def shows(page, text):
    """Waits for that, and until Vite can tell the page to reload again."""
    condition = "(text) => window.isConnected && document.querySelector('p').textContent === text"
    page.wait_for_function(condition, arg=text)


def save_by_rename(path, text):
    path.with_suffix(".new").write_text(text)
    path.with_suffix(".new").rename(path)
