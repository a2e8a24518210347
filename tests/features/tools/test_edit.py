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
        "edit('a.py', 'café', '→')",
        "edit('b.py', 'a', 'b')",
        "edit('a.py', '', 'b')",
        "edit('a.py', old='a', new='b')",
    )
    assert "line 1 (only whitespace differs)" in near and "2| \treturn sum(rows)" in near
    assert "lines 3, 4" in twice
    assert "Nothing is close" in far
    assert "is in cp1252, which has no '→'" in unfit
    assert "FileNotFoundError" in missing
    assert "old_str is empty" in empty
    assert "edit(path, old_str, new_str)" in wrong
    assert (whorl.project / "a.py").read_bytes() == before
