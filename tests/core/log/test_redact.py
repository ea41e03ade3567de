import base64
import hashlib
import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentguard.core.log.mask import MASK, Masker, values_in, values_in_environment
from agentguard.core.log.redact import looks_secret, redact_sensitive_text, redact_value

NOISE = base64.b64encode(random.Random(1).randbytes(600)).decode()
ALNUM = NOISE.replace("+", "").replace("/", "")
HASH = hashlib.sha256(b"").hexdigest()
TOKENS = [
    "ghp_" + ALNUM[:36],
    "github_pat_" + ALNUM[:82],
    "glpat-" + ALNUM[:20],
    "AKIA" + ALNUM[:16].upper(),
    "AIza" + ALNUM[:35],
    "xoxb-" + "1234567890-" + ALNUM[:24],
    "sk_live_" + ALNUM[:24],
    "sk-ant-" + ALNUM[:80],
    "sk-" + ALNUM[:48],
    "npm_" + ALNUM[:36],
    "hf_" + ALNUM[:34],
]
KEY_LINES = [NOISE[start : start + 64] for start in range(0, 256, 64)] + ["c2hvcnQ9bGluZQ=="]
KEY = "\n".join(["-----BEGIN " + "PRIVATE KEY-----", *KEY_LINES, "-----END " + "PRIVATE KEY-----", ""])
TEMPLATE = 'URL = f"postgresql://{user}:{password}@{host}/db"\n@app.route("/")\ndef index(): ...\n'


@pytest.mark.parametrize(
    "form",
    [
        "api_key=%s",
        "apiKey: %s",
        "dbPass=%s",
        "tool --dbPass %s",
        "tool --dbPassword %s",
        '{"adminPwd": "%s"}',
        "secrets = '%s'",
        "FROM base\nENV API_TOKEN %s\nRUN make",
        '+ENV DB_PASSWORD "%s"',
        "export DB_PASSWORD='%s'; make",
        "PGPASSWORD=%s psql",
        "SECRET_KEY_BASE=%s",
        'password: str = "%s"',
        'password: str | None = "%s"',
        'const token: string = "%s"',
        'password = """%s"""',
        'env["AWS_SECRET_ACCESS_KEY"] = "%s"',
        '{"client_secret": "%s", "port": 1}',
        '{\\"token\\":\\"%s\\"}',
        ":password => '%s'",
        "https://example.org/?access_token=%s&page=2",
        "postgres://app:%s@db/main",
        "redis://:%s@cache",
        "Authorization: Bearer %s",
        "Authorization: Basic %s",
        "curl -u me:%s example.org",
        "tool --api-key %s --verbose",
        "\u0130 \udcff password=%s",
    ],
)
def test_a_secret_is_replaced_and_its_surroundings_stay(form):
    assert redact_sensitive_text(form % "demo-secret") == form % "[REDACTED]"
    assert redact_sensitive_text(form % "[REDACTED]") == form % "[REDACTED]"


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ('password="two words \\"quoted9"', "quoted9"),
        ("mysql://app:p@ss9@db", "ss9"),
        ("mysqldump -P3306 -u app -pwalnut9 shop", "walnut9"),
        ("mysql://app:one/two9@db", "two9"),
        ("Cookie: a=1; session=abc9", "abc9"),
        ("password: correct horse", "correct"),
        ('password="unclosed9', "unclosed9"),
        ('password="a\\"-quoted9"', "quoted9"),
        ('credentials = Credentials(token="inner9")', "inner9"),
        ("auth = login(password=inner9)", "inner9"),
        ("auth: password: inner9", "inner9"),
        (f"eyJ{ALNUM[:20]}.eyJ{ALNUM[20:50]}.{ALNUM[50:90]}", ALNUM[50:90]),
    ],
)
def test_awkward_secrets_go_too(text, secret):
    assert secret in text
    assert secret not in redact_sensitive_text(text)


@pytest.mark.parametrize(
    "text",
    [
        TEMPLATE,
        f"digest={HASH} {HASH[:40]} sha256:{HASH}",
        "src/auth/token.py:12: error",
        "tests/test_auth.py::test_token::case PASSED",
        ".aws/credentials: no such file",
        "max_tokens=100 author=me bypass=yes monkey=1 PWD=/home/me",
        "sorted(names, key=len)",
        "token = next_token()",
        'password = os.environ["PASSWORD"]',
        "if token == other:",
        "password=${DB_PASSWORD} token=$TOKEN secret=None",
        "password:\n  next line",
        "http://localhost:8080/a@b",
        "http://[::1]:8080/a@b http://host:${PORT}/a@b file://C:/a@b",
        "ENV TOKEN_URL https://example.org\nthe env token expired",
        'secrets = ["DEPLOY_TOKEN"]',
        "firstPassed=1",
        "task-runner-configuration-for-the-whole-project",
        "def test_github_pat_is_rejected_when_the_token_has_already_expired():",
        '<div class="sk-admin-sidebar-collapsed-item-active">',
    ],
)
def test_hashes_paths_templates_and_code_are_not_secrets(text):
    assert redact_sensitive_text(text) == text
    assert not looks_secret(text)


@pytest.mark.sweep(1)
@pytest.mark.parametrize(
    "unit",
    [
        "token",
        'token="',
        "token:",
        "token=",
        "token \t",
        "://a:",
        "--a",
        "://a:b/",
        "+env a",
        "aPass",
        "eyJ",
        "eyJaaaaaaaa.",
        "-u a",
        "sk-",
        "x_key=a(",
        "cookie:a",
        "-----BEGIN PRIVATE KEY-----",
        "\\",
        " ",
        "a",
        'a="\\',
        "token=<",
        "token=${",
        "a:1:",
    ],
)
def test_repetitive_text_ends(unit):
    """At this size a quadratic pattern would hang the suite."""
    text = unit * (250_000 // len(unit))
    for hostile in (text, f"password={text}", f"://a:{text}", f"{KEY[:93]}{text}"):
        assert redact_sensitive_text(hostile + "\nlast").endswith("\nlast")
        assert "last" not in values_in(hostile.encode() + b"\nlast")
        assert looks_secret(hostile + "\ntoken=tr0ub4dor-3")


def test_arguments_are_redacted_by_key_and_by_flag():
    arguments = {"password": 1234, "command": ["tool", "--token", "abc", "x"], "path": "data/token=1/a.txt"}
    assert redact_value(arguments, Masker()) == {
        "password": "[REDACTED]",
        "command": ["tool", "--token", "[REDACTED]", "x"],
        "path": "data/token=1/a.txt",
    }


def test_any_value_becomes_plain_json():
    loop = []
    loop += [loop, loop, loop]
    odd = {1: b"x", "nan": float("nan"), "big": 10**5000, "loop": loop, "object": object()}
    assert json.loads(json.dumps(redact_value(odd, Masker()), allow_nan=False))["1"] == "[bytes]"


@pytest.mark.parametrize("token", TOKENS, ids=lambda token: token[:7])
def test_a_sure_format_is_masked_redacted_and_flagged(token):
    assert Masker().mask(f"\u00e9 x={token};") == f"\u00e9 x={MASK};"
    assert redact_sensitive_text(f"see {token}.") == "see [REDACTED]."
    assert looks_secret(token)


@pytest.mark.parametrize(
    "text",
    [
        KEY,
        KEY.replace("\n", "\r\n"),
        json.dumps(KEY),
        "".join(f"{number:>6}\t{line}\n" for number, line in enumerate(KEY.splitlines())),
        "".join(f"+{line}\n" for line in KEY.splitlines()),
    ],
    ids=["plain", "crlf", "json", "numbered", "diff"],
)
def test_a_private_key_is_masked_line_for_line(text):
    expected = text
    for line in KEY_LINES:
        expected = expected.replace(line, MASK)
    assert Masker().mask(text) == expected


def test_the_model_reads_ordinary_source_intact():
    source = TEMPLATE + f'password = "hunter2"\nHEADER = "{KEY.splitlines()[0]}"\nprint("[REDACTED]")\n'
    assert Masker().mask(source) == source
    assert MASK not in source


def test_a_mask_is_recognised_by_another_masker():
    shown = Masker(["s3cr3t-value"]).mask("a s3cr3t-value b s3cr3t-value")
    assert shown.count(MASK) == 2


@given(st.lists(st.text("abc", min_size=4, max_size=6), max_size=4), st.text("abc \n", max_size=60))
def test_no_known_value_survives_however_values_overlap(values, text):
    masked = Masker(values).mask(text)
    assert not any(value in masked for value in values)


@pytest.mark.parametrize(
    "form",
    [
        "DB_PASSWORD=%s # the main one\r\n",
        "export API_KEY='%s'\n",
        "DATABASE_URL=postgres://app:%s@db/app\n",
        '{"db":{"password":"%s","port":5432}}',
        '{"password": "%s", "port": 5432}',
        "db:\n  password: %s\n",
        "dbPass: %s\n",
        "[default]\naws_secret_access_key = %s\n",
        "//registry.example.org/:_authToken=%s\n",
        "machine example.org login me password %s\n",
        "db:5432:app:me:%s\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
def test_a_hidden_file_gives_up_its_secret(form, encoding):
    assert values_in((form % "tr0ub4dor-3").encode(encoding)) == {"tr0ub4dor-3"}


def test_generated_values_count_whatever_their_name():
    assert values_in(f"THING={ALNUM[:32]}\n{HASH}\n".encode()) == {ALNUM[:32], HASH}
    like_a_path = f"/{ALNUM[:12]}/{ALNUM[12:38]}"
    assert values_in(f"SECRET={like_a_path}".encode()) == {like_a_path}
    assert values_in(KEY.encode()) >= set(KEY_LINES[:-1])


def test_commonplace_values_are_not_secrets():
    settings = """
        DEBUG=true
        PORT=8080
        HOST=localhost
        NODE_ENV=development
        APP_NAME=inventory-service
        DB_USER=inventory-service
        DB_PASSWORD=inventory-service
        POSTGRES_PASSWORD=postgres
        ADMIN_PASSWORD=password
        API_KEY=your-api-key-here
        ACCESS_TOKEN=access_token
        OAUTH_CLIENT_SECRET=client-secret
        SECRET_KEY=${OTHER}
        TOKEN_URL=https://example.org/oauth2/token
        GOOGLE_APPLICATION_CREDENTIALS=/etc/app/key.json
        BUCKET=my-company-uploads-eu-west-1
        SETTINGS=inventory.settings.DevelopmentConfig
        MODEL=some-model-4-5-20260101
    """
    assert values_in(settings.encode()) == set()


def test_secret_variables_are_found_by_name():
    environ = {
        "CI_TOKEN": "t0ken-value",
        "PWD": "/home/a1",
        "LANG": "C.UTF-8",
        "MINE": "plain",
        "AUTH": "true",
    }
    assert values_in_environment(environ, ["MINE", "UNSET"]) == {"t0ken-value", "plain"}


def test_the_review_is_warned_of_literals_but_not_of_variables():
    assert looks_secret('password = "tr0ub4dor-3"')
    assert looks_secret("API_KEY=" + ALNUM[:20])
    assert not looks_secret("token = self.current_token")
    assert not looks_secret('password = "changeme"')


def test_arguments_lose_what_their_text_would():
    arguments = {"command": ["curl", "-u", "me:hunter2", "-u", "1000:1000"], "Cookie": "id=hunter2"}
    assert redact_value(arguments, Masker()) == {
        "command": ["curl", "-u", "me:[REDACTED]", "-u", "1000:1000"],
        "Cookie": "[REDACTED]",
    }
    assert "hunter2" not in redact_sensitive_text('{"Cookie": "id=hunter2"}')


def test_an_unquoted_phrase_is_a_known_value():
    assert values_in(b"PASSWORD=correct horse battery  # main\r\nTITLE=my own web site") == {
        "correct horse battery"
    }
