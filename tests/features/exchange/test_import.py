"""Sessions of pi and Prime Agent, imported and then continued."""

import base64
import io
import json

import pytest
from PIL import Image

from testbed import wires
from testbed.scratch import KEY
from testbed.scripted import run
from testbed.wires import APIS, stream
from testbed.wires.said import Said
from whorl.core.errors import UsageError
from whorl.core.home import Home
from whorl.core.log import lines
from whorl.core.log.context import Context
from whorl.core.messages import text_of
from whorl.features.exchange.importing import import_session

pytestmark = pytest.mark.warm

WHEN = "2025-03-01T10:00:00.000Z"


def message(role, content=None, **fields):
    return {"type": "message", "message": {"role": role, "content": content, **fields}}


def user(content):
    return message("user", content)


def assistant(*blocks, **fields):
    content = [{"type": "text", "text": each} if isinstance(each, str) else each for each in blocks]
    usage = {"input": 100, "output": 10, "cacheRead": 0, "cacheWrite": 0, "cost": {"total": 0.5}}
    return message("assistant", content, **{"provider": "far", "model": "away", "usage": usage} | fields)


def call(id, name, **arguments):
    return {"type": "toolCall", "id": id, "name": name, "arguments": arguments}


def result(id, *content, **fields):
    blocks = [{"type": "text", "text": each} if isinstance(each, str) else each for each in content]
    return message("toolResult", blocks, toolCallId=id, **fields)


def compaction(summary, kept):
    return {"type": "compaction", "summary": summary, "firstKeptEntryId": kept}


def picture():
    Image.new("RGB", (4, 4)).save(buffer := io.BytesIO(), "PNG")
    return {"type": "image", "mimeType": "image/png", "data": base64.b64encode(buffer.getvalue()).decode()}


def written(folder, *entries, version=3, cwd="/no/such/shop"):
    """An entry's id is its line's number, and by default its parent is the line before."""
    header = {"type": "session", "id": "old", "timestamp": WHEN, "cwd": cwd}
    rows = [header | ({"version": version} if version > 1 else {})]
    for number, entry in enumerate(entries, 2):
        links = (
            {"id": str(number), "parentId": str(number - 1) if number > 2 else None} if version > 1 else {}
        )
        rows.append(entry if isinstance(entry, str) else {**links, "timestamp": WHEN, **entry})
    path = folder / "pi.jsonl"
    path.write_text("".join((row if isinstance(row, str) else json.dumps(row)) + "\n" for row in rows))
    return path


def context_of(path):
    """What the model would see, without the notice of the import, and what the user is told."""
    imported = import_session(path, path.parent / "sessions", Home(path.parent / "home"), {}, path.parent)
    entries = {each.id: each for each in map(lines.decode, imported.log.read_bytes().splitlines()[1:])}
    branch, context = [entries[max(entries)]], Context()
    while branch[-1].parent:
        branch.append(entries[branch[-1].parent])
    for entry in reversed(branch):
        context.apply(entry)
    texts = [text_of(each.content) for each in context.messages[:-1]]
    return [each.split("\n")[-2] if each.startswith("<notice") else each for each in texts], imported.remarks


def test_a_session_goes_on_here_with_its_branches_labels_and_name(whorl, model):
    source = written(
        whorl.root,
        user(f"Total the rows. The key is {KEY}."),
        assistant("Twelve."),
        user("Try the wrong way."),
        assistant("A dead end."),
        {"type": "label", "targetId": "5", "label": "dead end"},
        {"type": "branch_summary", "parentId": "3", "fromId": "6", "summary": "The wrong way failed."},
        {"type": "session_info", "name": "shop/rows"},
        user("Now the right way."),
        assistant(call("c1", "ipython", code="open('ran', 'w')"), stopReason="toolUse"),
    )
    before, imported = source.read_bytes(), whorl("session", "import", str(source))
    id = whorl.logs()[0].stem
    assert (imported.returncode, imported.stdout, source.read_bytes()) == (0, f"{id}\n", before)
    assert all(each in imported.stderr for each in ("/no/such/shop", "far/away", "'shop-rows'"))
    assert "Skipped" not in imported.stderr
    assert KEY not in whorl.logs()[0].read_text()

    model.script(run("import os; os.getcwd()"), "Done.", "Back again.")
    assert (
        whorl("-p", "-r", "shop-rows", "--max-cost", "1", "go on").returncode == 2
    )  # the model has no price
    whorl.models({"id": "m", "cost": {"input": 1, "output": 1}})
    assert (
        whorl("-p", "-r", id, "--max-cost", "1", "go on").stdout == "Done.\n"
    )  # what pi spent does not count
    seen = "\n".join(model.requests[-1].texts())
    assert all(each in seen for each in ("Twelve.", "The wrong way failed.", "right way", "kernel is new"))
    assert "dead end" not in seen
    assert str(whorl.project) in model.requests[-1].last
    assert not (whorl.project / "ran").exists()

    assert whorl("-p", "-r", id, "/tree dead-end", "and now?").stdout == "Back again.\n"
    seen = "\n".join(model.requests[-1].texts())
    assert ("A dead end." in seen, "right way" in seen) == (True, False)
    assert "'shop-rows-2'" in whorl("session", "import", str(source)).stderr


@pytest.mark.xdist_group("sdks")
def test_every_protocol_accepts_what_another_agent_left(whorl, model):
    models = [{"id": "m", "reasoning": True, "input": ["text", "image"]}]
    config = {api: {"baseUrl": model.url, "api": api, "apiKey": KEY, "models": models} for api in APIS}
    (whorl.home / "models.json").write_text(json.dumps({"providers": config}))
    thought = {"type": "thinking", "thinking": "Privately.", "thinkingSignature": "c2lnbmVk"}
    long_id = "call_1|fc_" + "x" * 90
    for api in APIS:
        source = written(
            whorl.root,
            {"type": "thinking_level_change", "thinkingLevel": "high"},
            user([{"type": "text", "text": "Look \ud83d"}, picture()]),
            assistant(thought, call(long_id, "read", path="a.png"), call("b", "bash", command="ls")),
            result(long_id, "Read it.", picture()),
            result("b", "\x1b[31mno such file\x1b[0m", isError=True),
            assistant("Half a", call("c", "edit"), stopReason="aborted"),
            assistant(stopReason="error", errorMessage="overloaded"),
            message("bashExecution", command="whoami", output="somebody", exitCode=0),
            message("bashExecution", command="cat x", output="private", excludeFromContext=True),
            {"type": "custom_message", "customType": "todo", "content": [picture()], "display": False},
            assistant(thought, call("d", "write", path="x"), provider=api, model="m"),
            cwd=str(whorl.root),
        )
        imported = import_session(source, whorl.home / "sessions", Home(whorl.home), whorl.env)
        assert imported.remarks == ["Skipped line 10: a `!!` command, which the model must not see."]
        model.script(stream(api, Said("done")))
        assert whorl("-p", "-r", imported.log.stem, "go on").stdout == "done\n"
        wires.check(model.requests[-1])
        sent = model.requests[-1].raw.decode()
        assert all(
            each in sent for each in ("a.png", '"no such file"', "somebody", "todo", f": {whorl.root} (")
        )
        assert sent.count("iVBORw0KGgo") == 3
        assert not any(each in sent for each in ("Privately", "c2lnbmVk", "Half a", "private\\n"))


TALK = (user("a"), assistant("b"), user("c"), assistant("d"))


@pytest.mark.parametrize(
    ("version", "entries", "context"),
    [
        (3, (*TALK, compaction("S", "4"), user("e")), "Scde"),
        (3, (*TALK, compaction("S", "2")), "Sabcd"),
        (3, (*TALK, compaction("S", "gone"), user("e")), "Se"),
        (3, (*TALK, compaction("S", "4"), user("e"), compaction("T", "4")), "Tcde"),
        (3, (*TALK, compaction("S", "4"), user("e"), compaction("T", "5")), "Tde"),
        (3, (*TALK, compaction("S", "4"), user("e"), compaction("T", "7")), "Te"),
        (3, (*TALK, compaction("S", "6"), user("e"), compaction("T", "7")), "Te"),
        (3, (*TALK, compaction("S", "4"), user("e") | {"parentId": "3"}), "abe"),
        (
            3,
            (*TALK, user("x"), compaction("S", "4") | {"parentId": "5"}, user("e"), compaction("T", "4")),
            "Tcde",
        ),
        (3, (*TALK, {"type": "agent_status"}, user("e"), compaction("S", "6")), "Se"),
        (3, (*TALK, user("e") | {"parentId": None}), "e"),
        (3, (*TALK, {"type": "label", "targetId": "2", "label": "7", "parentId": "3"}), "ab"),
        (2, (*TALK, message("hookMessage", "e", customType="hook")), "abcde"),
        (1, (*TALK, {"type": "compaction", "summary": "S", "firstKeptEntryIndex": 3}, user("e")), "Scde"),
    ],
)
def test_the_context_is_the_one_that_pi_would_build(tmp_path, version, entries, context):
    assert context_of(written(tmp_path, *entries, version=version))[0] == list(context)


def test_lines_that_are_skipped_are_named_and_cost_only_themselves(tmp_path):
    source = written(
        tmp_path,
        *TALK,
        '{"type":"message","id":"6","parentId":"3","message":{"role":"us',
        user("e"),
        "[1, 2]",
        {"type": "novelty"},
        message("user", 7),
        {"type": "custom", "customType": "counter"},
        user([{"type": "text", "text": "f"}, picture() | {"data": "bm90IG9uZQ=="}]),
        user("again") | {"id": "7"},
        '{"type":"message","id":"14","parentId":"2","mess',
    )
    texts, remarks = context_of(source)
    assert texts == ["a", "b", "e", "f\n[An image was here. It could not be read.]"]
    assert [each.partition(":")[0] for each in remarks[:-1]] == [
        "Skipped lines 6, 8, 14",
        *(f"Skipped line {number}" for number in range(9, 14)),
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_windows_has_saved_reads_the_same(tmp_path, encoding):
    source = written(tmp_path, json.dumps(user("é\u2028x"), ensure_ascii=False), "", assistant("b"))
    source.write_bytes(source.read_text().replace("\n", "\r\n").encode(encoding))
    assert context_of(source)[0] == ["é\u2028x", "b"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("a,b\n1,2\n", "first line is not a session header"),
        ('{"type":"session","version":4}\n', "has version 4"),
        ('{"type":"session","version":3}\nnonsense\n', "no message to import. Skipped line 2"),
        ('{"type":"session","version":1,"id":"a","cwd":"/","time":1}\n', "Whorl session already"),
    ],
)
def test_what_is_no_session_is_refused_with_its_cause(tmp_path, text, cause):
    (source := tmp_path / "x.jsonl").write_text(text)
    with pytest.raises(UsageError, match=cause):
        context_of(source)
    assert not (tmp_path / "sessions").exists()


def test_mistakes_on_the_command_line_say_what_to_do(whorl):
    source = str(written(whorl.root, *TALK))
    for words, hint in (
        (("session", "imprt", source), "Did you mean import?"),
        (("session", "import", "missing.jsonl"), "No such file"),
        (("-p", "-r", source, "go"), "whorl session import"),
    ):
        finished = whorl(*words)
        assert (finished.returncode, finished.stdout, hint in finished.stderr) == (2, "", True)
