"""Input past its limit, or with no end, is refused unread and before any model call."""

import os
import shlex

import pytest

pytestmark = pytest.mark.warm


def sparse(path, size=1 << 40, start=b""):
    """By default a file so large that no test could wait for it to be read."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(start)
    os.truncate(path, size)
    return path


def refused(whorl, typed, **options):
    finished = whorl(*shlex.split(typed), **options)
    assert (finished.returncode, whorl.model.requests) == (2, []), finished
    assert not any((whorl.home / "incoming").glob("*"))
    return finished.stderr


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        ("-p hi --append-system-prompt big/huge", "over 4 MiB"),
        ("-p hi --append-system-prompt /dev/zero", "is a device"),
        ("-p hi --append-system-prompt half --append-system-prompt half", "over 4 MiB"),
        ("-p hi @big/huge", "over 4 GiB"),
        ("-p hi @big", "over 4 GiB"),
        ("-p hi @/dev/zero", "is a device"),
        ("-p hi @picture.png", "over 128 MiB"),
        ("-p hi --context big/huge", "over 4 GiB"),
        ("-p hi -r ./pipe", "is a pipe"),
        ("session import big/huge", "over 2 GiB"),
        ("session import /dev/zero", "is a device"),
        ("eval huge.toml", "over 16 MiB"),
    ],
)
def test_arguments(whorl, typed, words):
    sparse(whorl.project / "big" / "huge")
    sparse(whorl.project / "huge.toml")
    sparse(whorl.project / "picture.png", start=b"\x89PNG\r\n\x1a\n")
    (whorl.project / "half").write_text("a" * (3 << 20))
    os.mkfifo(whorl.project / "pipe")
    assert words in refused(whorl, typed)


@pytest.mark.parametrize("typed", ["-p hi", "-p hi --context -"])
def test_standard_input(whorl, typed):
    with sparse(whorl.root / "huge").open("rb") as huge, open("/dev/zero", "rb") as endless:
        assert "over 4 GiB" in refused(whorl, typed, stdin=huge)
        assert "is a device" in refused(whorl, typed, stdin=endless)


@pytest.mark.parametrize("name", ["settings.json", "models.json"])
def test_configuration(whorl, name):
    path = sparse(whorl.home / name)
    assert f"{name} is too large" in refused(whorl, "-p hi")
    path.unlink()
    os.mkfifo(path)
    assert f"{name} is a pipe" in refused(whorl, "-p hi")


def test_instructions(whorl, model):
    path = sparse(whorl.project / "AGENTS.md")
    assert "over 4 MiB. Fix it, or pass --no-context-files." in refused(whorl, "-p hi")
    path.write_text("rule " * 20_000)
    model.script("ok")
    assert "AGENTS.md is over 64,000 characters" in whorl("-p", "hi").stderr
    assert "[Cut here. Read the rest in the file.]" in model.requests[0].texts("system")[0]


def test_servers_and_templates(whorl):
    sparse(whorl.home / "prompts" / "review.md")
    assert "over 1 MiB" in refused(whorl, "-p /review")
    sparse(whorl.home / "mcp.json")
    assert "over 256 MiB" in whorl("mcp", "list").stderr


def test_a_pipe_is_read_up_to_the_limit(whorl, model):
    typed = "-p hi --append-system-prompt /dev/stdin"
    assert "over 4 MiB" in refused(whorl, typed, piped=b"a" * (5 << 20))
    model.script("ok")
    assert whorl(*typed.split(), piped=b"Be brief.").stdout == "ok\n"
    assert model.requests[0].texts("system")[0].endswith("Be brief.")
