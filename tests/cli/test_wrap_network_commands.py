"""Under `wrap` every program has the network, so a rule that grants it narrows nothing."""

# ruff: noqa: F811

from tests.cli.test_wrap import wrap
from tests.cli.wrapped import no_keys, policy  # noqa: F401
from tests.support import logged, run


def test_variables_and_flags_pass_but_a_rule_that_refuses_still_holds(project, guard, policy):
    policy('[commands.git.subcommands.push]\ndecision = "deny"')
    wrap("ANY=1 git -c a.b=c fetch nowhere; ANY=1 git -c a.b=c push nowhere")
    starts = [it for it in logged(guard, "program_started") if "a.b=c" in it["argv"]]
    assert [(it["argv"][3], it["allowed"]) for it in starts] == [("fetch", True), ("push", False)]


def test_with_the_network_denied_they_are_refused(project, guard, policy):
    policy('approvals.network = "deny"')
    wrap("git fetch nowhere")
    assert [it["allowed"] for it in logged(guard, "program_started") if "fetch" in it["argv"]] == [False]


def test_the_agents_own_network_command_still_takes_no_variable(make_guard):
    refused = run(make_guard("", preset="dev"), "ANY=1 git fetch nowhere")
    assert refused.error.code == "command_denied" and "ANY" in refused.error.message
