import codecs

import pytest

pytestmark = pytest.mark.warm

FILES = {
    "crlf": (b"one\r\ntwo\r\nthree\r\n", "one\ntwo", "1\n2\n2b", b"1\r\n2\r\n2b\r\nthree\r\n"),
    "crlf_one_line": (b"one\r\ntwo", "two", "2\n3", b"one\r\n2\r\n3"),
    "mixed_ends": (b"a\r\nb\nc\r\n", "b", "x\ny", b"a\r\nx\ny\nc\r\n"),
    "bom": (codecs.BOM_UTF8 + "é one".encode(), "é one", "é 1", codecs.BOM_UTF8 + "é 1".encode()),
    "latin1": (b"caf\xe9 na\xefve \x81\n", "café", "thé", b"th\xe9 na\xefve \x81\n"),
    "stray_byte": ("é è ".encode() + b"\xff x", "x", "y", "é è ".encode() + b"\xff y"),
    "utf16": ("a\r\nb\r\n".encode("utf-16"), "a\nb", "é\nc", "é\r\nc\r\n".encode("utf-16")),
    "utf16_be": ("\ufeffa b".encode("utf-16-be"), "b", "é", "\ufeffa é".encode("utf-16-be")),
    "ascii": (b"a b", "b", "é →", "a é →".encode()),
    "shift_jis": (
        "これは日本語の文章です。".encode("cp932"),
        "日本語",
        "英語",
        "これは英語の文章です。".encode("cp932"),
    ),
    "backslashes": (b"a.b (c)\n", "a.b (c)", r"\1 \g<0>", b"\\1 \\g<0>\n"),
}


def test_only_the_matched_bytes_change(whorl):
    for name, (before, *_) in FILES.items():
        (whorl.project / name).write_bytes(before)
    results = whorl.cells(
        *(f"await edit({name!r}, {old!r}, {new!r})" for name, (_, old, new, _) in FILES.items())
    )
    assert all("Edited" in result for result in results), results
    assert {name: (whorl.project / name).read_bytes() for name in FILES} == {
        n: f[3] for n, f in FILES.items()
    }


def test_an_edit_needs_no_await_keeps_links_and_mode_and_logs_its_diff(whorl):
    script = whorl.project / "script.sh"
    script.write_text("".join(f"line {number}\n" for number in range(1, 21)))
    script.chmod(0o751)
    (whorl.project / "link").symlink_to(script)
    whorl.cells("edit('link', 'line 10\\n', 'ten\\n')\nx = 1")
    assert "line 9\nten\nline 11" in script.read_text()
    assert script.stat().st_mode & 0o777 == 0o751 and (whorl.project / "link").is_symlink()
    assert "+ten" not in str(whorl.entries("cell_result")[0]["content"])  # which front ends show too
    (edited,) = whorl.entries("file_edited")
    assert (
        edited["diff"]
        == "@@ -7,7 +7,7 @@\n line 7\n line 8\n line 9\n-line 10\n+ten\n line 11\n line 12\n line 13"
    )


def test_a_failed_edit_changes_nothing_and_says_why(whorl):
    before = b"def total(rows):\n\treturn sum(rows)\nx = 1\nx = 1\n# caf\xe9\n"
    (whorl.project / "a.py").write_bytes(before)
    near, twice, far, unfit, missing, empty, wrong = whorl.cells(
        "edit('a.py', 'def total(rows):\\n    return sum(rows)', '')",
        "edit('a.py', 'x = 1', 'x = 2')",
        "edit('a.py', 'nothing like it', '')",
        "edit('a.py', 'café', '→', encoding='cp1252')",
        "edit('b.py', 'a', 'b')",
        "edit('a.py', '', 'b')",
        "edit('a.py', find='a', put='b')",
    )
    assert "line 1 (only whitespace differs)" in near and "2\t\treturn sum(rows)" in near
    assert "lines 3, 4" in twice
    assert "Nothing is close" in far
    assert "is in cp1252, which has no '→'" in unfit
    assert "FileNotFoundError" in missing
    assert "old_str is empty" in empty
    assert "edit(path, old_str=None, new_str=None, replace_all=False" in wrong
    assert (whorl.project / "a.py").read_bytes() == before


def test_several_edits_are_all_made_or_none(whorl):
    (path := whorl.project / "a.txt").write_bytes(b"one\r\ntwo\nx x\r\n")
    counted, failed, kept, several, everywhere, named = whorl.cells(
        "edit('a.txt', 'x', 'y', 1)",
        "edit('a.txt', edits=[('one', '1'), ('twoo', '2')])",
        "Path('a.txt').read_bytes()",
        "edit('a.txt', edits=[('one', '1'), {'old_string': 'two', 'new_string': '2'}])",
        "edit('a.txt', 'x', 'y', replace_all=True)",
        "edit(file_path='a.txt', old_string='y y', new_string='z')",
    )
    assert "not a count" in counted
    assert "Edit 2 of 2 failed" in failed and "2\ttwo" in failed
    assert kept == r"b'one\r\ntwo\nx x\r\n'"
    assert several == "Edited a.txt at line 1.\n--- a.txt\n@@ -1,3 +1,3 @@\n-one\n-two\n+1\n+2\n x x"
    assert "+y y" in everywhere and "+z" in named
    assert path.read_bytes() == b"1\r\n2\nz\r\n"


def test_a_change_by_someone_else_is_reported_once(whorl):
    (whorl.project / "a.txt").write_text("a\nb\n")
    _, missed, stale, fresh = whorl.cells(
        "read('a.txt')\n!echo c >> a.txt",
        "edit('a.txt', 'q', 'r')",
        "edit('a.txt', 'a', 'A')",
        "edit('a.txt', 'b', 'B')",
    )
    assert ["had changed since" in result for result in (missed, stale, fresh)] == [True, True, False]


def test_letters_are_added_only_in_an_encoding_that_is_known(whorl):
    cases = [("gbk", "系统状态表", "新的"), ("cp1250", "ŻÓŁW", "żółć"), ("gbk", "读取配置文件", "5°C")]
    cells = []
    for name, (codec, old, new) in enumerate(cases):
        (whorl.project / str(name)).write_bytes(f"{old}\nend\n".encode(codec))
        change = f"edit('{name}', 'end', '{new}')"
        cells += [change, f"read('{name}', encoding='{codec}')\n{change}"]
    results = whorl.cells(*cells)
    assert all("is not UTF-8" in refusal for refusal in results[::2])
    for name, (codec, old, new) in enumerate(cases):
        assert (whorl.project / str(name)).read_bytes() == f"{old}\n{new}\n".encode(codec)


def test_writes_make_folders_and_the_magic_is_verbatim(whorl):
    text = "pattern = \"\\b{x} $HOME\"\n\n!ls\n'''\n"
    folder, device, magic, _, empty, control = whorl.cells(
        "write('a/', '')",
        "write(os.ttyname(os.openpty()[1]), 'x')",
        f"%%writefile a/b/c.txt\n{text}",
        "# A comment.\n%%writefile -a a/b/c.txt\nmore",
        "%%writefile pkg/__init__.py",
        "write(file_path='d/e.txt', content='x\\n\\bword')",
    )
    assert "must name a file" in folder and "is a pipe or a device" in device
    assert magic == "Wrote a/b/c.txt (4 lines)." and empty == "Wrote pkg/__init__.py (0 lines)."
    assert (whorl.project / "a/b/c.txt").read_text() == f"{text}more\n"
    assert "control character '\\x08' at line 2" in control


def test_only_new_syntax_errors_are_reported(whorl):
    broken = {
        "a.py": ("x = 1\n", "y = (\n"),
        "a.json": ("{}\n", "}\n"),
        "a.toml": ("a = 1\n", "b = = 2\n"),
        "a.yaml": ("a: !Ref b\n", "c: d: e\n"),
        "a.ts": ("let a: number = 1;\n", "let = = ;\n"),
        "a.c": ("int a;\n", "int b() { return 1 }\n"),
        "tsconfig.json": ("{} // comment\n", "}\n"),
    }
    cells = []
    for name, (good, bad) in broken.items():
        cells.append(
            f"write({name!r}, {good!r}); print('|'); write({name!r}, {good + bad!r}); print('|')\n"
            f"edit({name!r}, {good!r}, {chr(10) + good!r})"
        )
    for name, result in zip(broken, whorl.cells(*cells), strict=True):
        good, bad, moved = result.split("|")
        assert f"New syntax error in {name}, line 2" in bad
        assert "syntax" not in good and "syntax" not in moved and "Edited" in moved


def test_a_renaming_in_a_long_file_and_a_long_loop_get_short_answers(whorl):
    (path := whorl.project / "long").write_bytes(b"kept\nold\r\n" * 400)
    renamed, looped = whorl.cells(
        "edit('long', 'old', 'new', replace_all=True)",
        "for n in range(30):\n    Path(f'{n}.py').write_text('x = 1')\n    edit(f'{n}.py', '1', '(' if n == 20 else '2')",
    )
    assert path.read_bytes() == b"kept\nnew\r\n" * 400
    assert "lines 2, 4, 6" in renamed and "392 more" in renamed and renamed.count("\n") == 42
    assert (looped.count("Edited"), looped.count("@@ -")) == (30, 12) and "syntax error in 20.py" in looped
    assert looped.endswith("[18 more diffs not shown]")
