"""Ordinary files read as they were written."""

import gzip

import pytest

from whorl.core.text import decode, encoding_of

CODE = "def add(a, b):\n    return a + b\n"
WESTERN = [
    "café naïve\n",
    "Die Größe der Straße ändert sich für Müller.\n",
    "name;city;price\nMüller;Köln;3,50\nRené;Besançon;4,20\n",
    "He said “hello” – it’s 5 €.\n",
    "# Author: José\n" + CODE,
    CODE * 20_000 + "# naïve\n",
]


@pytest.mark.parametrize(
    "codec", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
@pytest.mark.parametrize("text", WESTERN, ids=range(len(WESTERN)))
def test_western_text_reads_the_same_however_it_was_saved(text, codec):
    is_same = decode(text.replace("\n", "\r\n").encode(codec)) == text  # a diff of the long one would be slow
    assert is_same


@pytest.mark.parametrize("text", ["", "é", "a → b", "ok 😀", "a +AGE- b", "\x1b[31mFAILED\x1b[0m\n"])
def test_short_utf_8_is_never_taken_for_anything_else(text):
    assert encoding_of(text.encode()) == "utf-8"


@pytest.mark.parametrize(
    ("text", "codec"),
    [
        ("これは日本語の文章です。今日は天気がいいですね。", "shift_jis"),
        ("这是一个中文句子，今天天气很好，我们去公园。", "gbk"),
    ],
)
def test_other_scripts_are_read_in_their_older_encodings(text, codec):
    assert decode(text.encode(codec)) == text


@pytest.mark.parametrize("text", ["café\n", "£5\n", "10 × 3\n", "name,city\nJosé,Zürich\nRenée,Málaga\n"])
def test_a_short_western_file_is_not_taken_for_another_script(text):
    assert decode(text.encode("cp1252")) == text


@pytest.mark.parametrize("data", [gzip.compress(b"a", mtime=0), bytes(100), bytes(range(256))], ids=range(3))
def test_binary_data_has_no_encoding(data):
    assert encoding_of(data) is None


@pytest.mark.parametrize("line", [b"\f", b"\v", b"\x7f", b"PAGE = '<meta charset=\"windows-1252\">'"])
def test_ascii_is_utf_8_whatever_it_holds_so_that_an_edit_adds_letters_in_that(line):
    assert encoding_of(line + b"\n" + b"def double(x):\n    return 2 * x\n" * 20) == "utf-8"
