"""What people and models write: each is read as it was meant, or refused in words."""

import json
from pathlib import Path

import msgspec
import pytest
import yaml

from testbed import fuzz
from whorl.agent import schemas, tool
from whorl.core import frontmatter, jsonfile, text
from whorl.core.errors import UsageError, suggest
from whorl.core.log.schedules import Timing
from whorl.core.messages import AssistantMessage, Text, ToolCall, ToolResult, UserMessage
from whorl.features.schedules import timing
from whorl.models.fenced_calls import fence_request, unfence_response
from whorl.models.request import Request, Response

NOW = 1_800_000_000.0
LONG = 400_000
"""Of this many characters, a quadratic reading outlasts a test's time limit."""


def unfenced(reply, *history):
    request = Request((UserMessage((Text("go"),)), *history), tool=tool.IPYTHON)
    return unfence_response(Response(AssistantMessage((Text(reply),))), request).message


def ran(arguments):
    return AssistantMessage((ToolCall("a", "ipython", arguments),), stop="tool"), ToolResult(
        "a", (Text("1"),)
    )


@fuzz.rounds(300, 40_000)
def test_a_cell_that_is_shown_as_a_fence_reads_back_the_same(examples):
    words = [
        "```",
        "````",
        "~~~",
        "python",
        "bash",
        "\n",
        "\n",
        " ",
        "\t",
        "x = 1",
        "print(",
        "'",
        "\\",
        "#",
        ": ",
        "<<E",
        "E",
    ]

    def attempt(rng):
        reply = fuzz.babble([*words, '"""', "\0", "%%bash"], rng, 20)
        assert (
            all(tool.parse(call).code.strip() for call in unfenced(reply).calls)
            or "```" in reply
            or "~~~" in reply
        )
        if "'''" not in (code := f"a{fuzz.babble(words, rng)}z"):
            shown = fence_request(Request(ran(json.dumps({"code": code})), tool=tool.IPYTHON)).messages[0]
            assert [tool.parse(call).code for call in unfenced(shown.content[0].text).calls] == [code]

    examples.check(attempt)


@pytest.mark.parametrize(
    "reply",
    [
        " " * LONG,
        "`" * LONG + "a`",
        "```" + "a" * LONG + "`",
        "```" + " " * LONG + "`",
        "```python\n" + '\\"' * LONG,
        '```python\n"""\n' + "```\n" * (LONG // 8),
        "```bash\n" + "cat <<E\n" * (LONG // 8) + "E\n```",
        "```bash\n" + "<<E " * (LONG // 4) + "\n```",
        "```bash\ncat <<E" + "\n" * LONG + "```",
        "```text\n" + "```a\n```b\n```\n" * (LONG // 20),
        "```python\nprint(1)\n```\na" + "\n" * LONG + "b",
        "```\n" + "(" * LONG + "\n```",
    ],
    ids=range(12),
)
def test_a_degenerate_reply_takes_no_quadratic_time(reply):
    assert len(unfenced(reply, *ran('{"code": "print(1)"}')).calls) <= 1


@fuzz.rounds(200, 20_000)
def test_any_arguments_are_run_or_refused_and_can_be_shown_again(examples):
    def attempt(rng):
        arguments = fuzz.spoiled(b'{"code": "1", "timeout": 5}', rng).decode(errors="replace")
        try:
            cell = tool.parse(ToolCall("a", "ipython", arguments))
            assert cell.timeout is None or cell.timeout > 0
        except UsageError as error:
            cell = str(error)
        assert msgspec.json.encode([cell, fence_request(Request(ran(arguments), tool=tool.IPYTHON)).messages])

    examples.check(attempt)


@pytest.mark.parametrize("reply", ["```" + "\n" * LONG, "```\n" + "{" * LONG, "[" * LONG], ids=range(3))
def test_looking_for_json_takes_no_quadratic_time(reply):
    assert schemas.json_in(reply) == reply


@pytest.mark.parametrize("unit", ["\x1b]", "\x1b[1", "1", "\n", " "])
def test_making_output_plain_takes_no_quadratic_time(unit):
    assert text.as_shown(f"a{unit * (LONG // 4)}\0\rend").endswith("end")


def test_a_huge_word_gets_no_suggestion():
    assert suggest("ab" * 50_000_000, ["ab"]) == ""


@fuzz.rounds(400, 30_000)
def test_a_schedule_is_refused_or_falls_due_ever_later(examples):
    fields = [
        "*",
        "*",
        "*",
        "0",
        "1",
        "5",
        "31",
        "60",
        "/",
        "-",
        ",",
        "L",
        "W",
        "#",
        "MON",
        "FEB",
        "²",
        "٣",
        "9" * 30,
    ]
    words = ["every ", "in ", "at ", "1", "0", "9" * 30, ".5", "m", "h", " days", " ", "09:00", "24:", "2031-01-31", "9999-12-31", "0001-01-01", "T02:30", "+23:59", "Z", "@daily", " UTC", " Europe/Paris", " No/Where", "\0", "\ud83d", "٣"]  # fmt: skip

    def attempt(rng):
        cron = " ".join(fuzz.babble(fields, rng, 3) if fuzz.chance(30, rng) else "*" for _ in range(5))
        when = cron if fuzz.chance(40, rng) else fuzz.babble(words, rng, 4)
        try:
            found, due = timing.parse(
                when, rng.choice(["UTC", "America/New_York", "Pacific/Kiritimati"]), NOW
            )
        except UsageError:
            return
        assert due > NOW and timing.show(due, found.zone)
        assert msgspec.json.decode(msgspec.json.encode(found), type=Timing) == found
        times, following = timing.advance(found, due, later := due + rng.choice([0, 59, 4000]))
        assert times >= 1 and (following is None or following > later)

    examples.check(attempt)


def test_a_schedule_may_have_1000_characters():
    assert timing.parse("0," * 495 + "10 * * * *", "UTC", NOW)[1] == NOW + 600
    with pytest.raises(UsageError, match="over 1,000 characters"):
        timing.parse("0," * 496 + "0 * * * *", "UTC", NOW)


def matter(block):
    return frontmatter.parse(f"---\n{block}\n---\nThe body.", "SKILL.md")


@fuzz.rounds(150, 15_000)
def test_front_matter_is_read_as_it_was_written_or_refused(examples):
    words = ["a", "name", ": ", ":", "\n", "\n  ", "- ", " ", "[", "]", "{", "}", "&x ", "*x", "!!int ", "? ", "|", ">", "'", '"', "\\ud83d", "\\U7fffffff", "#", "\t", "\0", "é", "%YAML", "<<"]  # fmt: skip

    def attempt(rng):
        field = rng.choice(["", "a: ", 'a: "'])
        block = field + fuzz.babble(words, rng)
        try:
            fields, body = matter(block)
            is_prose_between_rules = not field and (fields, body) == ({}, f"---\n{block}\n---\nThe body.")
            assert (body == "The body." or is_prose_between_rules) and msgspec.json.encode(fields)
        except UsageError as error:
            assert str(error).startswith("SKILL.md")
        fields = {"description": fuzz.babble(words, rng), "tools": [fuzz.babble(words, rng)]}
        assert matter(yaml.safe_dump(fields)) == (fields, "The body.")

    examples.check(attempt)


@pytest.mark.parametrize(
    "block",
    [
        "a: &a [*a]",
        "\n".join(["n0: &n0 [x, x]", *(f"n{n + 1}: &n{n + 1} [*n{n}, *n{n}]" for n in range(60))]),
    ],
    ids=["cycle", "bomb"],
)
def test_aliases_cannot_make_front_matter_endless(block):
    with pytest.raises(UsageError, match=r"SKILL\.md"):
        matter(block)


def test_the_limits_of_front_matter():
    assert matter("a: &x [b]\nc: *x")[0] == {"a": ["b"], "c": ["b"]}
    assert matter("a: " + "[" * 99 + "]" * 99)[0] == {"a": fuzz.nested(99)}
    for deep in ("[" * 100 + "]" * 100, "[" * 60_000, "- " * 100, "- " * 30_000):
        with pytest.raises(UsageError, match="over 100 levels"):
            matter(f"a:\n {deep}")
    aliased = "a: &x " + "y" * 8_990 + "\nb: [" + "*x," * 110
    assert len(matter(aliased + "]")[0]["b"]) == 110
    with pytest.raises(UsageError, match="aliases"):
        matter(aliased + "*x]")
    assert len(matter("a: b" + " " * 63_994 + "c")[0]["a"]) == 63_996
    with pytest.raises(UsageError, match="over 64,000 characters"):
        matter("a: b" + " " * 63_995 + "c")


@pytest.fixture
def read(tmp_path):
    def from_file(data):
        (tmp_path / "settings.json").write_bytes(data)
        return jsonfile.read_object(tmp_path / "settings.json")

    return from_file


@fuzz.rounds(100, 10_000)
def test_comments_change_nothing_and_an_edit_changes_one_key(read, tmp_path, examples, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: None)
    marks, path = ["//", "/*", "*/", ",", "]", "}", '"', "\\", " ", "é"], tmp_path / "settings.json"

    def attempt(rng):
        value = {"a": fuzz.babble(marks, rng), "in": {"b": [1, fuzz.babble(marks, rng)], "c": {}, "d": 2}}
        gaps = ["", " ", "\n", f"//{fuzz.babble(marks, rng)}\n", f"/* {fuzz.babble(marks[3:], rng)} */"]
        tokens = json.dumps(value, indent=0).split("\n")
        tokens[-2] += rng.choice(["", ","])
        tokens[-3] += rng.choice(["", ","])
        data = "".join(token + rng.choice(gaps) for token in tokens).encode()
        assert read(data) == value
        key, new = rng.choice("bcd"), rng.choice([None, fuzz.babble(marks, rng)])
        jsonfile.write_member(path, "in", key, new)
        value["in"] = {name: each for name, each in (value["in"] | {key: new}).items() if each is not None}
        assert jsonfile.read_object(path) == value
        try:
            found = read(
                fuzz.damaged(data, rng) if fuzz.chance(50, rng) else fuzz.dumps(fuzz.mutated(value, rng))
            )
            assert json.dumps(found, ensure_ascii=False, allow_nan=False).encode(errors="surrogateescape")
        except UsageError as error:
            assert str(path) in str(error)

    examples.check(attempt)


@pytest.mark.parametrize("data", [b'\\"' * LONG, b"/* " * LONG, b"[" * LONG], ids=range(3))
def test_a_degenerate_file_is_refused_in_no_quadratic_time(read, data):
    with pytest.raises(UsageError, match=r"settings\.json"):
        read(b"{" + data)


def test_editing_around_a_long_comment_takes_no_quadratic_time(read, tmp_path):
    read(b'{"in": {"a": 1, "b": 2' + b" " * LONG + b"/*" + b"x" * LONG + b"*/}}")
    jsonfile.write_member(tmp_path / "settings.json", "in", "b", None)
    assert jsonfile.read_object(tmp_path / "settings.json") == {"in": {"a": 1}}


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_json_file_may_have_256_mib(read):
    assert read(b"{}//".ljust(256 << 20)) == {}
    with pytest.raises(UsageError, match="over 256 MiB"):
        read(b"{}//".ljust((256 << 20) + 1))


def test_the_limits_of_a_json_file(read, tmp_path):
    with (huge := tmp_path / "huge.json").open("wb") as file:
        file.truncate((256 << 20) + 1)
    with pytest.raises(UsageError, match="over 256 MiB"):
        jsonfile.read_object(huge)
    with pytest.raises(UsageError, match="a pipe or a device"):
        jsonfile.read_object(Path("/dev/zero"))
    with pytest.raises(UsageError, match="NaN is not a finite number"):
        read(b'{"compactAt": NaN}')
    read(b"{}")
    with pytest.raises(UsageError, match="Infinity is not a finite number"):
        jsonfile.write_key(tmp_path / "settings.json", "cellTimeout", float("inf"))
    with pytest.raises(UsageError, match="half of a character"):
        read(b'{"a": "\\ud83d"}')
    assert read(b'{"/caf\\udce9": "\\ud83d\\ude00"}') == {"/caf\udce9": "😀"}
    assert read(fuzz.dumps({"a": fuzz.nested(99)})) == {"a": fuzz.nested(99)}
    with pytest.raises(UsageError, match="over 100 levels"):
        read(fuzz.dumps({"a": fuzz.nested(100)}))
