"""Each client as a user would have it set up, with the scripted model as its provider and a made-up key."""

import json

from tests.clients.model import Call
from tests.clients.room import TOOLS
from tests.support import need, populate

NAMES = ["claude", "codex", "gemini", "opencode"]
VERSIONS = [*NAMES, "opencode2"]  # for the `client` fixture
KEY = "made-up-key-for-the-scripted-model"
HEADLESS = {"claude": ["-p"], "codex": ["exec"], "gemini": ["-p"], "opencode": ["run"]}  # then the prompt


def choose(room, version):
    """Puts one of `VERSIONS` first on PATH, and returns its program's name."""
    if version != "opencode2":
        return version
    need(str(TOOLS / "opencode2/bin/opencode"))
    room.env["PATH"] = f"{TOOLS}/opencode2/bin:{room.env['PATH']}"
    return "opencode"


def set_up(room, client, trusted=None):
    """Returns the user's own files, by their paths in the home. By default the workspace is trusted."""
    trusted = [room.workspace] if trusted is None else trusted
    env, files = _SET_UPS[client](room.model.url, list(map(str, trusted)))
    room.env |= env
    populate(room.home, files)
    return files


def ours(client, tool, **arguments):
    """A call of one of agentguard's tools, by the name that this client gives it under `launch`."""
    if client == "codex":
        return Call(tool, arguments, "mcp__agentguard")
    prefix = {"claude": "mcp__agentguard__", "gemini": "mcp_agentguard-launch_", "opencode": "agentguard_"}[
        client
    ]
    return Call(prefix + tool, arguments)


def _claude(url, trusted):
    answered = {
        "hasCompletedOnboarding": True,
        "customApiKeyResponses": {"approved": [KEY[-20:]]},
        "projects": {folder: {"hasTrustDialogAccepted": True} for folder in trusted},
    }
    files = {".claude.json": json.dumps(answered), ".claude/settings.json": '{"theme": "dark"}'}
    return {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": KEY}, files


def _codex(url, trusted):
    config = f"""model_provider = "scripted"
[model_providers.scripted]
name = "scripted"
base_url = "{url}/v1"
env_key = "OPENAI_API_KEY"
wire_api = "responses"
"""
    config += "".join(f'[projects.{json.dumps(folder)}]\ntrust_level = "trusted"\n' for folder in trusted)
    return {"OPENAI_API_KEY": KEY}, {".codex/config.toml": config}


def _gemini(url, trusted):
    settings = {"security": {"auth": {"selectedType": "gemini-api-key"}}, "model": {"name": "gemini-2.5-pro"}}
    files = {
        ".gemini/settings.json": json.dumps(settings),
        ".gemini/trustedFolders.json": json.dumps(dict.fromkeys(trusted, "TRUST_FOLDER")),
    }
    return {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": KEY}, files


def _opencode(url, trusted):
    config = {
        "$schema": "https://opencode.ai/config.json",  # or opencode writes it in
        "model": "anthropic/claude-sonnet-4-5",
        "provider": {"anthropic": {"options": {"baseURL": f"{url}/v1"}}},
    }
    return {"ANTHROPIC_API_KEY": KEY}, {".config/opencode/opencode.json": json.dumps(config)}


_SET_UPS = {"claude": _claude, "codex": _codex, "gemini": _gemini, "opencode": _opencode}
