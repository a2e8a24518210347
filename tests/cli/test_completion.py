import contextlib
import os
import shutil

import pytest

from testbed.scratch import COMMAND
from testbed.terminal import Terminal
from whorl.cli.subcommand_list import SUBCOMMANDS

SHELLS = {
    "bash": ("bash --norc", 'eval "$(whorl completion bash)"'),
    "zsh": ("zsh -f", 'autoload compinit; compinit -u; eval "$(whorl completion zsh)"'),
    "fish": ("fish --no-config", "set -g fish_autosuggestion_enabled 0; whorl completion fish | source"),
}


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_subcommands_flags_choices_sessions_and_files(whorl, shell):
    if not (shutil.which(shell) and shutil.which("tmux")):
        pytest.skip(f"It needs {shell} and tmux.")
    (whorl.home / "sessions").mkdir()
    (whorl.home / "sessions" / "abc123.jsonl").touch()
    (whorl.project / "orders.log").touch()
    whorl.env["PATH"] = os.pathsep.join((os.path.dirname(COMMAND), whorl.env["PATH"]))
    with contextlib.closing(Terminal(whorl, width=200)) as terminal:
        start, setup = SHELLS[shell]
        terminal.enter(f"{start}")
        terminal.enter(f"{setup}; echo rea''dy.")
        terminal.expect("ready.")
        for typed, whole in (
            ("harn", "harness"),
            ("harness rollb", "rollback"),
            ("--sandb", "--sandbox"),
            ("--sandbox read", "read-only"),
            ("attach a", "abc123"),
            ("--context ord", "orders.log"),
        ):
            terminal.type(f"whorl {typed}\t")
            terminal.expect(whole)
            terminal.press("C-u")


def offers(whorl, words, **env):
    line, answer = f"whorl {words}", whorl.root / "offers"
    asking = {"_ARGCOMPLETE": "1", "COMP_LINE": line, "COMP_POINT": str(len(line))}
    whorl(env=whorl.env | asking | env | {"_ARGCOMPLETE_STDOUT_FILENAME": str(answer)})
    return answer.read_text().split()


@pytest.mark.slow
def test_every_subcommand_offers_its_flags_and_does_nothing_else(whorl, tmp_path):
    for name in SUBCOMMANDS:
        assert offers(whorl, f"{name} --he", WHORL_HOME=str(tmp_path / "unmade"))[0].startswith("--he"), name
    assert not (tmp_path / "unmade").exists()


@pytest.mark.parametrize(
    ("words", "offered"),
    [
        ("session ex", "export"),
        ("session export --f", "--format"),
        ("session export --format a", "atif"),
        ("session export a", "abc123"),
        ("session export abc123 a", ""),
        ("session import --c", "--cwd"),
        ("session search --l", "--limit"),
        ("mcp add --t", "--transport --timeout"),
        ("mcp add shop -t ss", "sse"),
    ],
)
def test_an_action_offers_its_own_flags_and_values(whorl, words, offered):
    (whorl.home / "sessions").mkdir()
    (whorl.home / "sessions" / "abc123.jsonl").touch()
    assert offers(whorl, words) == offered.split()
