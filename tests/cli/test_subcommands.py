"""Choosing between a subcommand and a message."""

import re
import shlex
import sys

import pytest

from whorl.cli.subcommand_list import SUBCOMMANDS


def test_help_lists_every_subcommand(whorl):
    shown = whorl("--help").stdout
    assert all(
        re.search(rf"^  {name} +{re.escape(line)}$", shown, re.M) for name, line in SUBCOMMANDS.items()
    )


@pytest.mark.parametrize(
    ("typed", "advice"),
    [
        ("logni x", "Did you mean login?"),
        ("models --json", "Did you mean model?"),
        ("usage", "/usage"),
        ("frobnicate", "whorl --help"),
        ("self-update", "whorl --help"),
        ("sessions list", "Did you mean session?"),
        ("help", "Did you mean whorl --help?"),
        ("Version", "Did you mean whorl --version?"),
        ("resume 3f9a", "Did you mean whorl -r SESSION?"),
        ("--detach staus", "Did you mean status?"),
        ("--model m list", "must come first"),
        ("-c undo", "/undo"),
        ("-p /usgae", "Did you mean /usage?"),
        ("-p /usage?", "Did you mean /usage?"),
        ("-p //help", "Did you mean /help?"),
        ("-p '/model: m'", "Did you mean /model?"),
        ("-p /tmp", "There is no command /tmp."),
        ("-p '/goal staus'", "Did you mean /goal status?"),
        ("--detach 'do it' /hlep", "Did you mean /help?"),
    ],
)
@pytest.mark.warm
def test_a_mistyped_command_is_not_sent_to_the_model(whorl, model, typed, advice):
    finished = whorl(*shlex.split(typed))
    assert (finished.returncode, model.requests) == (2, [])
    assert advice in finished.stderr


@pytest.mark.parametrize(
    "typed",
    ["-p login", "logging -p", "-- usage", "'list the files'", "修复测试", "-p '/tmp is full'", "-p /a/b"],
)
@pytest.mark.warm
def test_a_message_is_still_sent(whorl, model, typed):
    model.script("ok")
    assert whorl(*shlex.split(typed)).stdout == "ok\n"


@pytest.mark.warm
def test_one_word_is_a_message_where_other_arguments_ask_for_work(whorl, model):
    model.otherwise = "ok"
    (whorl.project / "a.txt").write_text("a")
    assert whorl("@a.txt", "explain").stdout == whorl("-c", "continue").stdout == "ok\n"
    assert whorl("send", whorl.logs()[0].stem, "/usage.").returncode == 2
    whorl.detach("start")
    assert model.wait_for(3).last == "start"


def test_the_client_imports_only_the_standard_library(whorl, model):
    model.script("ok")
    trace = whorl("-p", "hi", env=whorl.env | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    imported = set(re.findall(r"\| +([\w.]+)$", trace.partition("| site\n")[2], re.M))
    assert "whorl.cli.printing" in imported
    assert {name.partition(".")[0] for name in imported} - {"org"} <= {*sys.stdlib_module_names, "whorl"}
    assert not [name for name in imported if name.startswith(("asyncio", "whorl.cli.subcommands"))]
