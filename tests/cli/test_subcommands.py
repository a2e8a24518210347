"""Choosing between a subcommand and a message."""

import re
import sys

import pytest

from whorl.cli.main import SUBCOMMANDS


def test_help_lists_every_subcommand(whorl):
    shown = whorl("--help").stdout
    assert all(
        re.search(rf"^  {name} +{re.escape(line)}$", shown, re.M) for name, line in SUBCOMMANDS.items()
    )


@pytest.mark.parametrize(("typed", "meant"), [("logni x", "login"), ("models --json", "model")])
def test_a_mistyped_subcommand_is_not_sent_to_the_model(whorl, model, typed, meant):
    finished = whorl(*typed.split())
    assert (finished.returncode, model.requests) == (2, [])
    assert f"Did you mean {meant}?" in finished.stderr


@pytest.mark.parametrize("typed", ["-p login", "logging -p"])
@pytest.mark.warm
def test_with_print_such_a_word_is_a_message(whorl, model, typed):
    model.script("ok")
    assert whorl(*typed.split()).stdout == "ok\n"


def test_the_client_imports_only_the_standard_library(whorl, model):
    model.script("ok")
    trace = whorl("-p", "hi", env=whorl.env | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    imported = set(re.findall(r"\| +([\w.]+)$", trace.partition("| site\n")[2], re.M))
    assert "whorl.cli.printing" in imported
    assert {name.partition(".")[0] for name in imported} - {"org"} <= {*sys.stdlib_module_names, "whorl"}
    assert not [name for name in imported if name.startswith(("asyncio", "whorl.cli.subcommands"))]
