import os
import subprocess
import threading

import pytest

from testbed.scripted import run

pytestmark = pytest.mark.warm

ROWS = "".join(f"row {number} café\n" for number in range(5000))


def test_context_binds_a_file_and_shows_only_its_size_and_a_preview(whorl, model):
    (whorl.project / "rows.txt").write_text(ROWS)
    assert whorl.cells("len(context), context[-14:]", flags=("--context", "rows.txt")) == [
        f"({len(ROWS)}, 'row 4999 café\\n')"
    ]
    shown = model.requests[0].last
    assert f"{len(ROWS):,} characters in 5,000 lines" in shown
    assert "row 0 café" in shown and len(shown) < 400


def test_text_reads_the_same_however_it_was_saved(whorl, model):
    codecs = ["utf-8-sig", "utf-16", "utf-16-be", "utf-32", "latin-1"]
    flags = []
    for number, codec in enumerate(codecs):
        (whorl.project / codec).write_bytes("café\r\nnaïve\r\n".encode(codec))
        flags += ["--context", f"t{number}={codec}", f"@{codec}"]
    assert whorl.cells("{t0, t1, t2, t3, t4}", flags=tuple(flags)) == ["{'café\\nnaïve\\n'}"]
    shown = model.requests[0].last
    assert shown.count("11 characters in 2 lines") == 5 and shown.count("café\nnaïve") == 10


@pytest.mark.parametrize("git", [True, False])
def test_a_folder_becomes_a_dict(whorl, model, git):
    folder = whorl.project / "src"
    (folder / "node_modules").mkdir(parents=True)
    (folder / "node_modules" / "big.js").write_text("ignored")
    (folder / "a.py").write_text("x = 1\n")
    (folder / "blob").write_bytes(b"\0\1\2\0\0\7")
    if git:
        subprocess.run(["git", "init", "-q"], cwd=whorl.project, env=whorl.env, check=True)
        (whorl.project / ".gitignore").write_text("node_modules\n")
    (result,) = whorl.cells("code", flags=("--context", "code=src"))
    assert result == "{'a.py': 'x = 1\\n', 'blob': b'\\x00\\x01\\x02\\x00\\x00\\x07'}"
    assert "2 files" in model.requests[0].last


def test_small_input_goes_into_the_message_and_large_input_into_a_variable(whorl, model):
    (whorl.project / "big log.txt").write_text(ROWS)
    model.script("ok", "ok", run("context == big_log_txt, len(context)"), "ok")
    whorl("-p", piped=b"the whole task\n")
    whorl("-p", "explain", piped=b"a small error\n")
    whorl("-p", "--context", "context=-", "@big log.txt", "compare", piped=ROWS.encode("latin-1"))
    task, small, large, result = (asked.last for asked in model.requests)
    assert task == "the whole task"
    assert "a small error" in small and small.endswith("explain")
    assert "`big_log_txt` holds big log.txt" in large and len(large) < 800
    assert result == f"(True, {len(ROWS)})"
    assert list((whorl.home / "incoming").iterdir()) == []


def test_large_piped_input_is_bound_and_outlives_the_kernel(whorl, model):
    model.script(run("import os; os._exit(1)"), run("len(context)"), lambda asked: asked.last)
    assert whorl("-p", "count", piped=ROWS.encode()).stdout == f"{len(ROWS)}\n"
    assert len(model.requests[0].last) < 400


def test_a_named_pipe_can_be_the_context(whorl):
    os.mkfifo(pipe := whorl.project / "pipe")
    threading.Thread(target=pipe.write_text, args=["streamed"], daemon=True).start()
    assert whorl.cells("context", flags=("--context", "pipe")) == ["'streamed'"]


def test_a_paste_larger_than_the_window_becomes_a_variable(whorl, model):
    whorl.models({"id": "m", "contextWindow": 8000})
    model.script(run("len(context)"), lambda asked: asked.last)
    assert whorl("-p", f"{ROWS}Which is last?").stdout == f"{len(ROWS) + 14}\n"
    shown = model.requests[0].last
    assert len(shown) < 2000 and shown.endswith("Which is last?")
