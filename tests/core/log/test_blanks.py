import pytest

from agentguard.core.log.blanks import credential_spans, without_credentials

WORD = "mauve" + "heron"


@pytest.mark.parametrize("end", ["\n", "\r\n", ""])
@pytest.mark.parametrize(
    ("line", "left"),
    [
        ("//host/:_authToken=%s", "//host/:_authToken="),
        ("_auth = %s==", "_auth = "),
        ('"//host/:_authToken" "%s"', '"//host/:_authToken" ""'),
        ("  npmAuthToken: '%s'", "  npmAuthToken: ''"),
        ("password=pa$%s #1", "password="),
        ("url = https://me:%s@host/simple", "url = https://host/simple"),
        ("url = https://%s0123456789@host/simple", "url = https://host/simple"),
        ('{"auth": true, "token": "%s", "a": 1}', '{"auth": true, "token": "", "a": 1}'),
        ('a = { token = "%s", url = "b" }', 'a = { token = "", url = "b" }'),
        ("; _authToken=%s", ""),
        (
            '"Db": "Server=a;User Id=b;Password=%s;Encrypt=false",',
            '"Db": "Server=a;User Id=b;Password=;Encrypt=false",',
        ),
        ('"Db": "Pwd=a&%s"', '"Db": "Pwd="'),
        (
            '"args": ["--api-key", "%s", "--token", "--quiet"]',
            '"args": ["--api-key", "", "--token", "--quiet"]',
        ),
        ('"args": ["Authorization: Bearer %s", "a"]', '"args": ["Authorization: ", "a"]'),
        ('{"Jwt": {"Key": "%s94"}, "GITHUB_PAT": "a1234567"}', '{"Jwt": {"Key": ""}, "GITHUB_PAT": ""}'),
        ("gpr.key=%s94", "gpr.key="),
        ("sonar.login=%s", "sonar.login="),
        ("url = https://me:a/%s@b@host/simple", "url = https://host/simple"),
        ("  - https://host/t/%s/main", "  - https://host/t//main"),
        ("<password><![CDATA[%s]]></password>", "<password><![CDATA[]]></password>"),
        ("token=%s\nother=9f86d081884c7d659a2feaa0", "token=\nother="),
        ("token=%s\nchecksum: 9f86d081884c7d659a2feaa0", "token=\nchecksum: 9f86d081884c7d659a2feaa0"),
    ],
)
def test_a_credential_goes_and_the_rest_stays(line, left, end):
    assert without_credentials(f"\ufeffa=b\n{line % WORD}{end}") == f"\ufeffa=b\n{left}{end}"


@pytest.mark.parametrize(
    "line",
    [
        *("_authToken=${NPM_TOKEN}", "token = $TOKEN", "password: <%= ENV['DB'] %>", "always-auth=true"),
        *("password: postgres", "url = ssh://git@host/a", "url = https://me:${PASS}@host", "password:"),
        *("@a:registry=http://host:4873/@a/", "primary_key: id", '<add key="repositoryPath1" value="a" />'),
    ],
)
def test_a_reference_or_a_placeholder_is_none(line):
    assert credential_spans(f"{line}\nnext: line\n") == []


@pytest.mark.parametrize("value", ["|", ">-", '"""', "[", "a\\"])
def test_a_credential_of_several_lines_leaves_no_copy(value):
    assert without_credentials(f"password: {value}\n  {WORD}\n") is None
