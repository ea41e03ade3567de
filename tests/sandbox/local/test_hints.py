import pytest

only_namespaces = pytest.mark.parametrize("local_backend", ["namespaces"])


@only_namespaces
def test_a_denial_comes_with_the_setting_that_lifts_it(box, ws):
    source = (
        "from socket import *; s = socket(); s.bind(('127.0.0.1', 0)); create_connection(s.getsockname())"
    )
    assert "`host_ports`" in box.python(source).output
    assert "hint:" not in box.run(["sh", "-c", "echo failed; exit 1"]).output


def test_output_that_tells_of_a_missing_network_gets_the_hint(box):
    failed = box.run(["sh", "-c", "echo 'Could not resolve host: example.org' >&2; exit 6"])
    assert "`allow` under [network]" in failed.output
    assert "hint:" not in box.run(["sh", "-c", "echo 'Could not resolve host'"]).output
