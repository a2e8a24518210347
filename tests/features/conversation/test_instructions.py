import re

import pytest

pytestmark = pytest.mark.warm


def test_instruction_files_load_from_general_to_specific(whorl, model):
    (whorl.home / "AGENTS.md").write_text("rule of whorl home")
    (whorl.root / "user" / "CLAUDE.md").write_text("rule of user home")
    (whorl.root / "CLAUDE.md").write_bytes("rule of parent é\r\n".encode("utf-16"))
    (whorl.project / "AGENTS.md").write_bytes(b"\xef\xbb\xbfrule of project")
    (whorl.project / "CLAUDE.md").write_text("rule of the file that AGENTS.md replaces")
    model.otherwise = "ok"
    whorl("-p", "hi")
    whorl("-p", "hi", "--no-context-files")
    loaded, skipped = (
        re.findall(r"(?m)^rule of (.*)$", asked.texts("system")[0]) for asked in model.requests
    )
    assert loaded == ["whorl home", "user home", "parent é", "project"]
    assert skipped == []


def test_a_changed_file_reaches_a_resumed_session_once_and_keeps_the_prefix(whorl, model):
    (whorl.project / "AGENTS.md").write_text("Use tabs.")
    model.otherwise = "ok"
    whorl("-p", "one")
    (whorl.project / "AGENTS.md").write_text("Use spaces.")
    whorl("-p", "-c", "two")
    whorl("-p", "-c", "three")
    assert model.requests[2].texts("system") == model.requests[0].texts("system")
    assert sum("Use spaces." in text for text in model.requests[2].texts("user")) == 1
