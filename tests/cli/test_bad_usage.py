"""Each mistake gets one clear line and exit code 2, before any model call."""

import json

import pytest

pytestmark = pytest.mark.warm


def refused(whorl, *arguments):
    finished = whorl(*arguments)
    assert (finished.returncode, finished.stdout, finished.stderr.count("\n")) == (2, "", 1), finished
    assert whorl.model.requests == [] and whorl.logs() == []
    return finished.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--modle m hi", "Did you mean --model?"),
        ("--cell-timeout nan hi", "not a positive number"),
        ("--cell-timeout -1 hi", "not a positive number"),
        ("--thinking lots hi", "invalid choice"),
        ("--model mien/m hi", "Did you mean mine?"),
        ("--model nothing hi", "provider/id"),
        ("--model local/./missing.gguf hi", "missing.gguf"),
        ("--cwd nowhere hi", "Cannot work in nowhere"),
        ("--context note.txt hi", "Did you mean notes.txt?"),
        ("--context 1x=notes.txt hi", "cannot name a variable"),
        ("--context llm_query_batched=notes.txt hi", "cannot name a variable"),
        ("--context agent_message=notes.txt hi", "cannot name a variable"),
        ("--context notes.txt --context notes.txt hi", "Name each"),
        ("@missing.txt hi", "No such file"),
        ("--session-dir notes.txt hi", "Cannot keep sessions"),
        ("-r abc123 hi", "no session 'abc123'"),
        ("-r ./notes.txt hi", "not a Whorl session"),
        ("-c hi", "no session to continue"),
        ("-c --no-session hi", "not allowed with"),
        ("hi /hlep", "Did you mean /help?"),
        ("", "nothing to do"),
    ],
)
def test_bad_arguments(whorl, arguments, words):
    (whorl.project / "notes.txt").write_text("notes")
    assert words in refused(whorl, "-p", *arguments.split())


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("settings.json", '{\n"cellTimeout": 5\n"jobGrace": 1}', "settings.json, line 3"),
        ("settings.json", '{"celTimeout": 5}', "Did you mean cellTimeout?"),
        ("settings.json", '{"cellTimeout": "long"}', "cellTimeout"),
        ("settings.json", '{"cellTimeout": 1, "cellTimeout": 2}', "appears twice"),
        ("settings.json", "[]", "JSON object"),
        ("settings.json", '{"version": 99}', "version 99"),
        ("models.json", '{"providers": {"a": {"baseURL": "http://127.0.0.1"}}}', "Did you mean baseUrl?"),
        ("models.json", '{"providers": {"a": {"baseUrl": "127.0.0.1:80"}}}', "http://"),
        ("models.json", '{"providers": {"a": {"models": [{"id": "m"}]}}}', "needs a baseUrl"),
    ],
)
def test_bad_files(whorl, name, content, words):
    (whorl.home / name).write_text(content)
    assert words in refused(whorl, "-p", "hi")


def test_a_named_key_variable_that_is_unset(whorl):
    whorl.models({"id": "m"}, apiKey="MY_MODEL_KEY")
    assert "MY_MODEL_KEY" in refused(whorl, "-p", "hi")


@pytest.mark.cold
def test_a_home_that_is_a_file(whorl):
    whorl.env["WHORL_HOME"] = str(whorl.home / "models.json")
    assert "as Whorl's home" in refused(whorl, "-p", "hi")


@pytest.mark.parametrize("codec", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "latin-1"])
def test_settings_as_people_save_them_are_not_mistakes(whorl, model, codec):
    text = '{\r\n  // mine\r\n  "appendSystemPrompt": "Café // not a comment, }",\r\n}\r\n'
    (whorl.home / "settings.json").write_bytes(text.encode(codec))
    (whorl.home / "models.json").write_bytes((whorl.home / "models.json").read_text().encode(codec))
    model.script("ok")
    assert whorl("-p", "hi").stdout == "ok\n"
    assert model.requests[0].texts("system")[0].endswith("Café // not a comment, }")


def test_flags_beat_the_projects_settings_which_beat_the_homes(whorl, model):
    whorl.settings(appendSystemPrompt="home")
    (whorl.project / ".whorl").mkdir()
    (whorl.project / ".whorl" / "settings.json").write_text(json.dumps({"appendSystemPrompt": "project"}))
    model.otherwise = "ok"
    whorl("-p", "hi")
    whorl("-p", "hi", "--append-system-prompt", "flag")
    assert [asked.texts("system")[0].split()[-1] for asked in model.requests] == ["project", "flag"]
