import threading
from datetime import datetime

import pytest


@pytest.fixture
def export(audit, optional):
    """The export, parsed by the official definitions, which refuse unknown fields."""
    service = optional("opentelemetry.proto.collector.logs.v1.logs_service_pb2")
    parse = optional("google.protobuf.json_format").Parse

    def export(*options):
        lines = audit("export", *options).stdout_bytes.splitlines()
        assert max(map(len, lines), default=0) < 1024 * 1024
        return [parse(line, service.ExportLogsServiceRequest()).resource_logs[0] for line in lines]

    return export


def test_an_event_becomes_a_log_record(log, export):
    event = log.append("tool_completed", tool="read_file", status="denied", error={"code": "hidden_path"})
    (logs,) = export()
    (record,) = logs.scope_logs[0].log_records
    attributes = {each.key: each.value for each in record.attributes}
    assert logs.resource.attributes[0].value.string_value == "agentguard"
    assert (record.event_name, record.severity_text) == ("agentguard.tool_completed", "WARN")
    assert record.body.string_value == "tool_completed read_file (hidden_path)"
    assert record.time_unix_nano / 1e9 == pytest.approx(
        datetime.fromisoformat(event["ts"]).timestamp(), abs=1e-5
    )
    assert attributes["agentguard.hash"].string_value == event["hash"]
    assert attributes["agentguard.seq"].int_value == 1
    assert attributes["agentguard.error"].kvlist_value.values[0].value.string_value == "hidden_path"
    assert not export("--since", "2999-01-01")[0].scope_logs[0].log_records


def test_odd_values_and_many_events_still_parse(log, export):
    deep = {}
    for _ in range(60):
        deep = {"in": deep}
    log.append("noted", arguments={"\udcff": ["\udcff", None, True, 1.5, 2**63, -(2**63), deep]})
    for _ in range(1500):
        log.append("noted")
    requests = export()
    assert len(requests) > 1
    assert sum(len(logs.scope_logs[0].log_records) for logs in requests) == 1501


def numbers(requests):
    records = [record for logs in requests for record in logs.scope_logs[0].log_records]
    return [
        it.value.int_value for record in records for it in record.attributes if it.key == "agentguard.seq"
    ]


def test_resuming_gives_each_event_once_while_the_log_is_written_torn_and_rotated(
    log, folder, export, audit, monkeypatch
):
    monkeypatch.setattr("agentguard.core.log.append.ROTATE_AT", 20_000)
    turns, stop = threading.Semaphore(0), threading.Event()

    def write():
        while turns.acquire() and not stop.is_set():
            for _ in range(40):
                log.append("noted")
            with open(folder / "audit.jsonl", "ab") as file:
                file.write(b'{"v":1,"seq":%d,"ts":' % (log.append("noted")["seq"] + 1))

    writer, got = threading.Thread(target=write), []
    writer.start()
    try:
        for _ in range(40):
            turns.release()
            got += numbers(export("--after", got[-1] if got else 0))
    finally:
        stop.set()
        turns.release()
        writer.join()
    for _ in range(300):
        last = log.append("noted")["seq"]
    got += numbers(export("--after", got[-1] if got else 0))
    assert got == list(range(1, last + 1)) and len(list(folder.glob("audit-*"))) > 1
    assert audit("export", "--after", last - 2).stderr == f"exported 2 events; resume with --after {last}\n"
    assert numbers(export("--after", last)) == []


def test_a_gap_or_another_logs_number_is_an_error(log, folder, export, audit):
    for _ in range(5):
        log.append("noted")
    lines = (folder / "audit.jsonl").read_bytes().splitlines(keepends=True)
    (folder / "audit.jsonl").write_bytes(b"".join([lines[1], lines[2], b"damaged\n", lines[4]]))
    for after, given, status in ((0, [], 1), (1, [2, 3], 1), (4, [5], 0), (6, [], 2)):
        assert (numbers(export("--after", after)), audit("export", "--after", after).exit_code) == (
            given,
            status,
        )
    assert audit("export", "--after", 4, "--since", "1h").exit_code == 2
