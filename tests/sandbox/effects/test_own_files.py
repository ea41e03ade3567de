"""A command's own file at a hidden path lasts as scratch, and never lands."""

import pytest

from tests.support import all_bytes, git, populate, repository

REAL = "the real " + "value"


@pytest.fixture
def dev(make_box, make_guard, local_backend):
    return make_guard(f'[sandbox]\nbackend = "{local_backend}"\n', "dev")


def run(guard, command, **options):
    result = guard.call("run_command", {"command": command, **options})
    assert result.error is None, result.error
    assert REAL not in result.output
    return result


def out(guard, command):
    result = run(guard, command)
    assert result.data["exit_code"] == 0, result.output
    return result.data["stdout"]


@pytest.mark.parametrize("real", [{}, {".env": REAL}])
def test_later_commands_see_the_copy_and_it_never_lands(dev, ws, real):
    populate(ws, {".env.example": "PORT=1\n", **real})
    result = run(dev, "cp .env.example .env && echo x >other")
    assert list(result.data["left_out"]) == [".env"]
    assert out(dev, "cat .env") == "PORT=1\n"
    assert out(dev, "cp .env .env.test; cat .env.test; rm .env.test") == "PORT=1\n"
    out(dev, "echo DEBUG=1 >>.env")
    assert dev.call("read_file", {"path": ".env"}).error.code == "hidden_path"
    assert [change.path for change in dev.status().changes] == ["other"]
    assert dev.approve(dev.status().digest).status == "ok"
    assert {path.name: path.read_text() for path in ws.glob(".env")} == real
    assert out(dev, ". ./.env; echo $PORT $DEBUG") == "1 1\n"
    out(dev, "rm .env")
    assert out(dev, "ls -A") == ".env.example\nother\n"
    assert dev.call("run_command", {"command": "cat .env"}).error.code == "hidden_path"


def test_it_outlasts_freeing_space_and_goes_with_a_rejection(dev, ws):
    populate(ws, {".env": REAL})
    out(dev, "echo mine >.env; echo x >other")
    assert dev.gc().status == "ok"
    assert out(dev, "cat .env") == "mine\n"
    dev.reject()
    assert out(dev, "ls -A") == ""


def test_nothing_of_a_hidden_folder_shows_through_a_commands_own(dev, ws):
    populate(ws, {".aws/credentials": REAL, ".aws/config": REAL, ".aws/sso/cache": REAL})
    out(dev, "mkdir -p .aws/sso; echo mine >.aws/config")
    populate(ws, {".aws/later": REAL})
    assert out(dev, "find .aws | sort; cat .aws/config") == ".aws\n.aws/config\n.aws/sso\nmine\n"
    assert run(dev, "cat .aws/credentials || cat .aws/sso/cache").data["exit_code"] == 1
    out(dev, "rm -r .aws")
    assert out(dev, "ls -A") == ""
    assert dev.status() is None


def test_it_keeps_its_folder_and_goes_with_that(dev, ws):
    out(dev, "mkdir app; echo mine >app/.env")
    assert out(dev, "cat app/.env") == "mine\n"
    out(dev, "mv app web")
    assert out(dev, "find . -type f") == "./web/.env\n"
    out(dev, "rm -r web")
    assert out(dev, "mkdir web; ls -A web") == ""


@pytest.mark.parametrize("is_tracked", [True, False])
def test_a_commit_of_everything_leaves_it_out(dev, ws, is_tracked):
    repository(ws, {"a": "1", **({".env": REAL} if is_tracked else {})})
    out(dev, "echo made-up >.env")
    out(dev, "echo 2 >a; git add -A; git commit -qm two")
    assert dev.approve(dev.status().digest).status == "ok"
    assert git(ws, "show", "--name-only", "--format=%s").split() == ["two", "a"]
    assert b"made-up" not in all_bytes(ws)


def test_a_failure_beside_a_hidden_file_of_variables_names_it(dev, ws):
    populate(ws, {"api/.env": REAL, "api/start.sh": 'test -n "$TOKEN"', "web/start.sh": "exit 1"})
    assert "api/.env is hidden" in run(dev, "sh start.sh", cwd="api").output
    assert "api/.env is hidden" in run(dev, "cd api && sh start.sh").output
    assert ".env" not in run(dev, "sh start.sh", cwd="web").output
    assert ".env" not in run(dev, "grep absent start.sh", cwd="api").output
    out(dev, "touch api/.env")
    assert ".env" not in run(dev, "sh start.sh", cwd="api").output
