from datetime import datetime

import pytest


@pytest.fixture
def export(audit, optional):
    """The export, parsed by the official definitions, which refuse unknown fields."""
    service = optional("opentelemetry.proto.collector.logs.v1.logs_service_pb2")
    parse = optional("google.protobuf.json_format").Parse

    def export(*options):
        lines = audit("export", *options).stdout_bytes.splitlines()
        assert max(map(len, lines)) < 1024 * 1024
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
