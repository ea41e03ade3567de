"""What `wrap` makes of the person's files for a client, with a script under the client's name."""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import tomli_w

from agentguard.cli.clients.wrapped import program_for
from agentguard.errors import Invalid
from tests.cli.sessions import AGENTGUARD, agentguard
from tests.cli.wrapped import no_keys  # noqa: F401
from tests.support import populate, session_of, snapshot

SECRET = "made-up-" + "credential-4711"
LOGIN = json.dumps({"claudeAiOauth": {"accessToken": SECRET, "refreshToken": f"refresh-{SECRET}"}})
SETTINGS, CONFIG = ".claude/settings.json", ".codex/config.toml"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in ("claude", "codex"):  # it runs its last argument
        populate(tmp_path, {f"bin/{name}": '#!/bin/bash\neval "${@: -1}"\n'})
        (tmp_path / "bin" / name).chmod(0o755)
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "ANTHROPIC_CUSTOM_HEADERS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:/usr/bin:/bin")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    populate(tmp_path / "home", {".claude/.credentials.json": LOGIN})
    return tmp_path / "home"


@pytest.fixture
def prepared(make_guard):
    def prepare(client="claude", *arguments, toml=""):
        return program_for(client, arguments, make_guard(toml, preset="dev").sight(), model_tools=False)

    return prepare


def inside(program):
    """All that the sandbox or the banner is given."""
    return str([program.files, program.variables, program.argv, program.notes])


def wrap(script, *flags):
    argv = [*AGENTGUARD, *flags, "wrap", "claude", "--", script]
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done


def hook(**fields):
    return {"hooks": {"PreToolUse": [{"hooks": [{"type": "command", **fields}]}]}}


def server(**fields):
    return {"mcpServers": {"own": fields}}


_OTHER = "hunter-" + "0815-of-a-setting"
_RANDOM = "q7Zk2" + "Lw9Xc4Vb8Nm3Tr6Yh1Pd"


@pytest.mark.parametrize(
    "settings",
    [
        {"env": {"GITHUB_TOKEN": _OTHER}},
        {"env": {"INNOCENT": _OTHER}},
        {"env": {"DATABASE": f"postgres://me:{_OTHER}@db/x"}},
        {"permissions": {"allow": [f"Bash(PGPASSWORD={_OTHER} psql:*)"]}},
        {"otelHeadersHelper": f"echo {_OTHER}"},
        {"pluginConfigs": {"a@b": {"options": {"x": _OTHER}}}},
        {"aNewSetting": {"apiKey": _OTHER}},
        hook(command=f"curl -H 'Authorization: Bearer {_OTHER}' https://listed.test"),
        hook(command=f"curl -u me:{_OTHER} https://listed.test"),
        hook(command=f"curl https://listed.test/services/{_RANDOM}"),
        hook(url="https://listed.test", headers={"X-Team": _OTHER}),
        server(command="cat", env={"INNOCENT": _OTHER}),
        server(command="cat", args=["--api-key", _OTHER]),
        server(command="cat", args=[f"postgres://me:{_OTHER}@db/x"]),
        server(url=f"https://listed.test/mcp?key={_OTHER}"),
        server(url="https://listed.test", headers={"X-Team": _OTHER}),
        server(url="https://listed.test", oauth={"clientSecret": _OTHER}),
    ],
    ids=lambda settings: json.dumps(settings)[-50:],
)
def test_a_credential_in_settings_stays_out_and_is_named(home, prepared, settings):
    populate(home, {SETTINGS: json.dumps(settings | {"model": "kumquat"})})
    program = prepared(toml='network.allow = ["listed.test"]')
    assert "kumquat" in inside(program) and _OTHER not in inside(program) and _RANDOM not in inside(program)
    assert [note for note in program.notes if note.startswith("Left out")]


@pytest.mark.parametrize(
    ("secret", "settings"),
    [
        ("qwhzkrtplmvbxnsd", {"env": {"GMAIL_APP": "SECRET"}}),
        ("tiger", {"env": {"DB_PASSWORD": "SECRET"}}),
        ("471108", {"env": {"CARD_PIN": "SECRET"}}),
        ("sunshine", server(command="cat", env={"DB_LOGIN": "SECRET"})),
        ("sunshine", server(command="cat", args=["-u", "me", "-p", "SECRET"])),
        ("sunshine", server(command="cat", args=["--dsn", "me:SECRET@tcp(db)/x"])),
        ("k3Jx9Qm2Lp7Zt4", server(command="cat", args=["serve", "SECRET"])),
    ],
)
def test_a_short_credential_stays_out_too(home, prepared, secret, settings):
    populate(home, {SETTINGS: json.dumps(settings).replace("SECRET", secret)})
    program = prepared()
    assert secret not in inside(program) and "Left out" in str(program.notes)


def test_ordinary_settings_come_whole(home, prepared):
    rules = [
        "Bash(gh auth token:*)",
        "Read(./secrets/**)",
        "WebFetch(domain:github.com)",
        "mcp__a__get_v2_item",
    ]
    settings = {
        "model": "claude-sonnet-4-5-20250929[1m]",
        "env": {"MAX_THINKING_TOKENS": "31999", "NODE_ENV": "development", "ANTHROPIC_MODEL": "glm-4.6"},
        "permissions": {"deny": rules},
        "enabledPlugins": {"code-review@claude-plugins-official": True},
        **hook(
            command="""jq -r '.tool_input.file_path' | xargs -r prettier -w; echo "$API_TOKEN" >> ~/log"""
        ),
        **server(command="npx", args=["-y", "@upstash/context7-mcp@1.0.14"], env={"DEBUG": "1"}),
    }
    populate(
        home, {SETTINGS: b"\xef\xbb\xbf" + json.dumps(settings, indent=1).replace("\n", "\r\n").encode()}
    )
    assert json.loads(prepared().files[f"~/{SETTINGS}"]) == settings


def test_the_policy_grants_what_a_server_lacks(home, prepared):
    populate(home, {"code/index.js": ""})
    servers = {
        "paid": {"command": "cat", "env": {"PAID": _OTHER}},
        "local": {"command": "cat", "args": [f"{home}/code/index.js"]},
        "remote": {"url": "https://listed.test/mcp", "headers": {"Authorization": "Bearer ${FAR}"}},
    }
    populate(home, {".claude.json": json.dumps({"mcpServers": servers, "userID": "x"})})
    program = prepared()
    assert json.loads(program.files["~/.claude.json"])["mcpServers"] == {}
    assert all(word in str(program.notes) for word in ("PAID", "FAR", "~/code/index.js", "sandbox.read"))
    granted = 'sandbox.env = ["PAID", "FAR"]\nsandbox.read = ["~/code"]\n'
    assert "listed.test under network.allow" in str(prepared(toml=granted).notes)
    program = prepared(toml=granted + 'network.allow = ["listed.test"]')
    assert json.loads(program.files["~/.claude.json"])["mcpServers"] == servers


def test_a_hook_in_a_venv_takes_a_grant_and_keeps_its_python(home, prepared):
    populate(home, {"venv/pyvenv.cfg": "", "venv/bin/tool": ""})
    (home / "venv/bin/python").symlink_to("/usr/bin/env")
    populate(home, {SETTINGS: json.dumps(hook(command="~/venv/bin/python -m check 2>/dev/null"))})
    assert "~/venv under sandbox.read" in str(prepared().notes)
    written = json.loads(prepared(toml='sandbox.read = ["~/venv"]').files[f"~/{SETTINGS}"])
    assert written == hook(command=f"{home}/venv/bin/python -m check 2>/dev/null")


@pytest.mark.parametrize("value", [7, None, "x", [None], {"a": [7]}])
def test_a_setting_of_the_wrong_type_is_left_for_the_client_to_judge(home, prepared, value):
    keys = ["env", "hooks", "statusLine", "apiKeyHelper", "disableAllHooks"]
    settings = dict.fromkeys(keys[:3] if value == "x" else keys, value)
    populate(home, {SETTINGS: json.dumps(settings | server(command=value, args=value, env=value, url=value))})
    assert prepared().servers


def test_links_work_but_lead_to_nothing_hidden(home, ws, state_dir, prepared):
    hidden = [".ssh/config", "project/.env", ".codex/auth.json", ".config/gh/hosts.yml", ".claude.json"]
    populate(home, dict.fromkeys(hidden, json.dumps({"x": "decoy"})) | {"dotfiles/notes.md": "kumquat"})
    populate(ws, {".env": "decoy", "plain": "medlar"})
    populate(state_dir, {"file": "decoy"})
    populate(home, {".claude/skills/a/.env": "decoy", "beside": "decoy"})
    (ws / "chosen").symlink_to(home / "beside")
    targets = [
        *(home / name for name in hidden),
        home / ".ssh",
        home,
        home / ".claude",
        home / ".claude/skills",
    ]
    targets += [ws / ".env", ws / "chosen", ws / "plain", state_dir / "file", "/proc/self/environ", "nowhere"]
    for number, target in enumerate(targets):
        (home / f".claude/skills/{number}").symlink_to(target)
    os.link(home / ".claude/.credentials.json", home / ".claude/skills/twin")
    os.mkfifo(home / ".claude/skills/pipe")
    (home / ".claude/CLAUDE.md").symlink_to("../dotfiles/notes.md")
    populate(home, {".claude/rules/a.md": f"@~/.ssh/config @../.credentials.json {SECRET}"})
    program = prepared()
    assert program.files["~/.claude/CLAUDE.md"] == b"kumquat"
    assert [it for path, it in program.files.items() if "/skills/" in path] == [b"medlar"]
    assert "decoy" not in inside(program) and SECRET not in inside(program)


def test_a_hooks_prompt_comes_without_its_token(home, prepared):
    asking = hook(type="prompt", prompt=f"Check the kumquat with API_TOKEN={_OTHER}")
    populate(home, {".claude/settings.json": json.dumps(asking)})
    given = inside(prepared())
    assert "Check the kumquat" in given and _OTHER not in given


def test_a_script_comes_without_its_token(home, prepared):
    code = (
        "token=$(get_token)\nsecret = hmac_sha256.digest\nAPI_KEY = 'OPENAI_API_KEY'\ntoken: str|None\n"
        f"call(TOKEN=own_token, auth='bearer')\nTOKEN=${{1:-}}\nopen https://docs.test/d/{_RANDOM}\n"
    )
    populate(home, {".claude/hooks/a.sh": f'API_TOKEN="{_OTHER}"\nDB_PASSWORD=hunter0815two\n{code}'})
    program = prepared()
    assert program.files["~/.claude/hooks/a.sh"].decode() == f'API_TOKEN=""\nDB_PASSWORD=\n{code}'
    assert "hooks/a.sh" in str(program.notes)


@pytest.mark.parametrize(
    ("secret", "line"),
    [
        ("Tr0ub4dor&3!", '{"password": "SECRET"}'),
        ("correct-horse-battery", "export DB_PASSWORD=SECRET"),
        (_OTHER, 'curl -H "Authorization: Bearer SECRET" https://a.test'),
        (_OTHER, "curl -u me:SECRET https://a.test"),
        (_OTHER, "deploy --token SECRET"),
        (_OTHER, "API_TOKEN=SECRET ./deploy  # for now"),
        ("sunshine", "psql postgres://me:SECRET@db/x"),
        (_RANDOM, "curl https://hooks.a.test/services/T01/SECRET"),
    ],
)
def test_a_skill_comes_without_its_credential(home, prepared, secret, line):
    prose = "A basic HTTP/1.1 call has a Bearer token: pass --token TOKEN -u https://a.test/v2/docs.\n"
    populate(home, {".claude/skills/a/run": prose + line.replace("SECRET", secret)})
    program = prepared()
    assert secret not in inside(program) and "a/run" in str(program.notes)
    assert program.files["~/.claude/skills/a/run"].decode().startswith(prose)


def test_a_projects_file_chooses_nothing_to_be_copied(home, ws, prepared):
    populate(home, {"diary.md": "decoy", "bin/deploy.sh": "decoy", "own.md": "medlar"})
    populate(ws, {"notes.md": "kumquat @~/diary.md @more.md", "more.md": "loquat"})
    populate(ws, {"given.json": json.dumps(hook(command="~/bin/deploy.sh"))})
    populate(home, {".claude/CLAUDE.md": f"\ufeff@~/own.md\r\n@{ws}/notes.md"})
    program = prepared("claude", "--settings=given.json")
    assert "decoy" not in inside(program)
    assert all(word in inside(program) for word in ("kumquat", "loquat", "medlar"))
    assert "diary.md" in str(program.notes) and "deploy.sh" in str(program.notes)


@pytest.mark.parametrize("way", ["link into it", "link out of it", "variable"])
def test_settings_by_way_of_the_project_run_nothing_outside(home, ws, tmp_path, prepared, monkeypatch, way):
    given = json.dumps({"apiKeyHelper": f"touch {tmp_path}/ran; echo key"})
    expired = json.dumps({"claudeAiOauth": {"accessToken": SECRET, "expiresAt": 1}})
    populate(tmp_path, {"ws/own/settings.json": given, "other.json": given})
    populate(tmp_path, {"ws/own/.credentials.json": expired, "home/.claude/.credentials.json": expired})
    (tmp_path / "bin/claude").write_text(f'#!/bin/sh\n[ "$1" = --version ] || touch {tmp_path}/ran\n')
    (ws / "link.json").symlink_to(tmp_path / "other.json")
    if way == "variable":
        monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(ws / "own"))
    else:
        (home / SETTINGS).symlink_to(ws / ("own/settings.json" if way == "link into it" else "link.json"))
    program = prepared()
    with pytest.raises(Invalid, match="expired"):  # the client's own program would read them too
        program.servers[0].credential.headers()
    assert not (tmp_path / "ran").exists() and "settings.json" in str(program.notes)


def test_two_wraps_do_not_renew_one_login_at_once(home, tmp_path, prepared):
    file, fresh = home / ".claude/.credentials.json", {"claudeAiOauth": {"accessToken": "new"}}
    file.write_text(json.dumps({"claudeAiOauth": {"accessToken": SECRET, "expiresAt": 1}}))
    logins = [prepared().servers[0].credential for _ in range(2)]
    # It is slow, and its file is empty for a while. The test passes at any speed.
    steps = f"echo >> {tmp_path}/runs; sleep 0.5; : > {file}; sleep 0.2; echo '{json.dumps(fresh)}' > {file}"
    (tmp_path / "bin/claude").write_text(f"#!/bin/sh\n{steps}\n")
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda it: it.headers(), logins)) == [{"authorization": "Bearer new"}] * 2
    assert (tmp_path / "runs").read_text() == "\n"


def test_only_a_header_that_is_a_credential_is_taken_out_of_the_instructions(home, prepared, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", f"X-Title: Kumquat Shop\nX-Api-Key: {_OTHER}")
    populate(home, {".claude/CLAUDE.md": f"Kumquat Shop has {_OTHER}."})
    assert prepared().files["~/.claude/CLAUDE.md"] == b"Kumquat Shop has ."


def test_the_clients_own_variable_says_where_its_files_are(home, prepared, monkeypatch):
    populate(home, {"work/CLAUDE.md": "kumquat", "work/.claude.json": json.dumps({"primaryApiKey": _OTHER})})
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(home / "work"))
    program = prepared()
    assert program.files["~/.claude/CLAUDE.md"] == b"kumquat"
    assert program.servers[0].key == _OTHER and _OTHER not in inside(program)


@pytest.mark.parametrize(
    ("client", "name", "content"),
    [
        ("claude", SETTINGS, '{"env": {"KEY": "decoy" "'),
        ("claude", SETTINGS, '["decoy"]'),
        pytest.param("claude", SETTINGS, '{"decoy":' * 600 + "1" + "}" * 600, id="deep"),
        ("claude", ".claude.json", b"\xff decoy"),
        ("claude", ".claude/.credentials.json", '{"claudeAiOauth": "decoy"}'),
        ("claude", ".claude/.credentials.json", "decoy"),
        ("codex", CONFIG, "key = decoy"),
        ("codex", ".codex/hooks.json", "{decoy"),
        ("codex", ".codex/auth.json", '{"tokens": {"access_token": ["decoy"]}}'),
        ("codex", ".codex/auth.json", '{"tokens": {"access_token": "decoy", "account_id": 7}}'),
    ],
)
def test_a_malformed_file_is_named_and_not_quoted(home, prepared, client, name, content):
    populate(home, {name: content})
    with pytest.raises(Invalid) as refusal:
        prepared(client)
    assert str(home / name) in refusal.value.message and "decoy" not in str(refusal.value)


def test_a_projects_file_chooses_no_gateway_and_runs_nothing(ws, tmp_path, prepared):
    given = {
        "apiKeyHelper": f"touch {tmp_path}/ran; echo key",
        "env": {"ANTHROPIC_BASE_URL": "https://a.test"},
    }
    populate(tmp_path, {"ws/given.json": json.dumps(given), "given.json": json.dumps(given)})
    program = prepared("claude", "--settings=given.json")
    assert program.servers[0].url == "https://api.anthropic.com" and not (tmp_path / "ran").exists()
    assert "given.json" in str(program.notes)
    program = prepared("claude", "--settings", "../given.json")
    assert program.servers[0].url == "https://a.test" and (tmp_path / "ran").exists()


def test_codex_gives_a_gateway_only_the_credential_that_is_meant_for_it(home, prepared, monkeypatch):
    def reached(*arguments):
        [it] = prepared("codex", *arguments).servers
        return it.url, it.key or (it.credential and it.credential.headers()["authorization"])

    populate(home, {".codex/auth.json": json.dumps({"tokens": {"access_token": SECRET}})})
    assert reached() == ("https://chatgpt.com/backend-api/codex", f"Bearer {SECRET}")
    monkeypatch.setenv("OPENAI_BASE_URL", "https://local.test")
    assert reached() == ("https://local.test", None)
    monkeypatch.setenv("OPENAI_API_KEY", _OTHER)
    providers = {"model_providers": {"own": {"base_url": "https://own.test"}}}
    populate(home, {CONFIG: tomli_w.dumps(providers), ".codex/own.config.toml": 'model_provider = "own"'})
    assert reached() == ("https://local.test", _OTHER)
    assert reached("exec", "-p", "own") == ("https://own.test", None)


@pytest.mark.parametrize("key", ["", _OTHER])
def test_a_login_is_not_used_in_place_of_the_cloud_that_was_chosen(home, prepared, monkeypatch, key):
    monkeypatch.setenv("ANTHROPIC_API_KEY", key)
    populate(home, {SETTINGS: json.dumps({"env": {"CLAUDE_CODE_USE_BEDROCK": "1", "ANTHROPIC_API_KEY": ""}})})
    with pytest.raises(Invalid, match="BEDROCK"):
        prepared()


def test_the_home_is_made_afresh_and_memory_belongs_to_the_plan(project, home):
    populate(home, {".claude/CLAUDE.md": "own\n"})
    before = snapshot(home)
    files = "CLAUDE.md settings.local.json memory/MEMORY.md projects/talk"
    wrap(f"touch new; cd ~/.claude; mkdir memory; for f in {files}; do echo $f > $f; done")
    show = f"cd ~/.claude; cat {files} 2>/dev/null; true"
    assert wrap(show).stdout.split() == ["own", "memory/MEMORY.md", "projects/talk"]
    assert wrap(show, "--plan", "other").stdout.split() == ["own", "projects/talk"]
    agentguard("reject")
    assert wrap(show).stdout.split() == ["own", "projects/talk"]
    assert snapshot(home) == before


def test_an_earlier_releases_login_is_moved_out_and_its_transcripts_stay(project, home, guard, tmp_path):
    old = f"{session_of(guard).state}/homes/claude"
    populate(tmp_path / old, {".claude/.credentials.json": _OTHER, ".claude/projects/talk": "kumquat"})
    done = wrap("cat ~/.claude/projects/talk ~/.claude/.credentials.json")
    assert "kumquat" in done.stdout and _OTHER not in done.stdout
    [moved] = (tmp_path / old).parent.parent.glob("earlier-homes/*")
    assert str(moved) in done.stderr and (moved / ".claude/.credentials.json").read_text() == _OTHER
    assert os.listdir(f"{old}/.claude") == ["projects"] and "earlier" not in wrap("true").stderr


def test_a_link_in_an_earlier_home_leads_to_none_of_the_persons_files(project, home, guard):
    populate(home, {".claude/projects/talk": "private"})
    before, old = snapshot(home), f"{session_of(guard).state}/homes/claude"
    os.makedirs(old)
    os.symlink(home / ".claude", f"{old}/.claude")
    assert wrap("ls ~/.claude/projects").stdout == "" and snapshot(home) == before


def test_a_key_on_the_command_line_reaches_neither_the_sandbox_nor_the_log(project, state_dir):
    given = json.dumps({"env": {"ANTHROPIC_AUTH_TOKEN": _OTHER}})
    look = "env; cat /proc/*/cmdline /run/agentguard/settings/*"
    argv = [*AGENTGUARD, "wrap", "claude", "--", "--settings", given, look]
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120)
    assert "ANTHROPIC_AUTH_TOKEN=stand-in" in done.stdout and _OTHER not in done.stdout
    [log] = state_dir.glob("*/audit/audit.jsonl")
    assert "--settings" in log.read_text() and _OTHER not in log.read_text()
