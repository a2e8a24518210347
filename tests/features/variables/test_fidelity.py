"""Text goes into a cell, and comes out of one, as it was."""

import pytest

pytestmark = pytest.mark.warm

TEXT = 'def f():\n    """Add.\n    >>> f()\n    ... \n    """\n    ...\n \n\t\nIn [1]: x\n'


def test_strings_and_cell_bodies_keep_prompts_and_blank_lines(whorl):
    whorl.cells(
        f"open('a', 'w').write('''{TEXT}''')", f"%%writefile b\n{TEXT}", f"%%bash\ncat > c <<'E'\n{TEXT}E"
    )
    assert [(whorl.project / name).read_text() for name in "abc"] == [TEXT] * 3


def test_a_wholly_indented_or_prompted_cell_still_runs(whorl):
    assert whorl.cells("\n    x = 1\n    x + 1", ">>> x = 5\n>>> x") == ["2", "5"]


def test_bare_carriage_returns_lose_progress_and_keep_data(whorl):
    assert whorl.cells(r"print('a,b\r1,2\r3,4\r')", r"print('1%\r50%\rdone')") == ["a,b\n1,2\n3,4", "done"]


def test_spelled_out_control_characters_count_towards_the_limit(whorl):
    assert len(whorl.cells(r"print('\0' * 100_000)")[0]) < 17_000


def test_an_edit_keeps_each_of_mixed_line_ends(whorl):
    (whorl.project / "f").write_bytes(b"a\r\nb\nc")
    whorl.cells(r"edit('f', 'a\nb\nc', 'a\nB\nc')")
    assert (whorl.project / "f").read_bytes() == b"a\r\nB\nc"


@pytest.mark.cold
def test_the_projects_test_package_imports_and_its_socket_module_breaks_nothing(whorl):
    (whorl.project / "test").mkdir()
    (whorl.project / "test" / "helpers.py").write_text("x = 7")
    for name in ("socket", "math", "json"):
        (whorl.project / f"{name}.py").write_text("raise SystemExit('the project')")
    whorl.env["PYTHONPATH"] = "/nowhere:"
    assert whorl.cells("from test.helpers import x; x") == ["7"]


def test_pip_output_can_be_piped_and_path_files_take_effect_at_once(whorl):
    (whorl.root / "mylib.py").write_text("x = 7")
    path_file = f"import sys; open(next(p for p in sys.path if 'overlays' in p) + '/m.pth', 'w').write('{whorl.root}')"
    assert whorl.cells(path_file, "%pip --version | cut -c1-3", "import mylib; mylib.x")[1:] == ["pip", "7"]


def test_a_folder_variable_has_nested_checkouts_links_and_text_with_a_stray_nul(whorl):
    script = """git init -q d; git init -q d/inner; mkdir far; echo b > d/inner/b; echo c > far/c
    ln -s ../far d/link; ln -s .. d/up; printf 'a long enough line\\0 of text' > d/a"""
    whorl.cells(f"%%bash\n{script}")
    (result,) = whorl.cells(
        "{name: type(text).__name__ for name, text in context.items()}", flags=("--context", "d")
    )
    assert result == "{'a': 'str', 'inner/b': 'str', 'link/c': 'str'}"


def test_a_missing_prompt_file_is_not_taken_for_text(whorl):
    finished = whorl("-p", "--append-system-prompt", "./typo.md", "go", piped=b"")
    assert finished.returncode == 2 and "Cannot read ./typo.md" in finished.stderr
