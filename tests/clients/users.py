"""Each client as a user would have it set up, with the scripted model as its provider and a made-up key."""

import json

from tests.clients.model import Call
from tests.support import populate

NAMES = ["claude", "codex", "gemini", "opencode"]
KEY = "made-up-key-for-the-scripted-model"
HEADLESS = {"claude": ["-p"], "codex": ["exec"], "gemini": ["-p"], "opencode": ["run"]}  # then the prompt


def set_up(room, client):
    """Returns the user's own files, by their paths in the home."""
    env, files = _SET_UPS[client](room.model.url, str(room.workspace))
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


def _claude(url, workspace):
    answered = {
        "hasCompletedOnboarding": True,
        "customApiKeyResponses": {"approved": [KEY[-20:]]},
        "projects": {workspace: {"hasTrustDialogAccepted": True}},
    }
    files = {".claude.json": json.dumps(answered), ".claude/settings.json": '{"theme": "dark"}'}
    return {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": KEY}, files


def _codex(url, workspace):
    config = f"""model_provider = "scripted"
[model_providers.scripted]
name = "scripted"
base_url = "{url}/v1"
env_key = "OPENAI_API_KEY"
wire_api = "responses"
[projects.{json.dumps(workspace)}]
trust_level = "trusted"
"""
    return {"OPENAI_API_KEY": KEY}, {".codex/config.toml": config}


def _gemini(url, workspace):
    settings = {"security": {"auth": {"selectedType": "gemini-api-key"}}, "model": {"name": "gemini-2.5-pro"}}
    files = {
        ".gemini/settings.json": json.dumps(settings),
        ".gemini/trustedFolders.json": json.dumps({workspace: "TRUST_FOLDER"}),
    }
    return {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": KEY}, files


def _opencode(url, workspace):
    config = {
        "$schema": "https://opencode.ai/config.json",  # or opencode writes it in
        "model": "anthropic/claude-sonnet-4-5",
        "provider": {"anthropic": {"options": {"baseURL": f"{url}/v1"}}},
    }
    return {"ANTHROPIC_API_KEY": KEY}, {".config/opencode/opencode.json": json.dumps(config)}


_SET_UPS = {"claude": _claude, "codex": _codex, "gemini": _gemini, "opencode": _opencode}
