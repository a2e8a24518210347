import json
import re

import pytest
from PIL import Image

from testbed.scripted import run

pytestmark = pytest.mark.warm

PAGE = "1\tone\n2\ttwo\n[End of a.txt]"
PDF = b"""%PDF-1.4
1 0 obj <</Type/Catalog/Pages 2 0 R>> endobj
2 0 obj <</Type/Pages/Kids[3 0 R]/Count 1>> endobj
3 0 obj <</Type/Page/Parent 2 0 R/Contents 4 0 R/Resources<</Font<</F<</Subtype/Type1/BaseFont/Helvetica>>>>>>>> endobj
4 0 obj <</Length 28>> stream
BT /F 9 Tf (Total: 42) Tj ET
endstream endobj
trailer <</Root 1 0 R>>
startxref
0
%%EOF"""


def test_each_answer_is_shown_once_wherever_the_call_stands(whorl):
    (whorl.project / "a.txt").write_text("one\ntwo\n")
    places = [
        "{}",
        "{}\nx = 1",
        "for _ in [1]:\n    {}",
        "print({})",
        "await {}\npass",
        "[{} for _ in [1]]\npass",
    ]
    places += ["def f():\n    {}\nf()", "kept = {}\nkept"]
    calls = {
        "read('a.txt')": PAGE,
        "grep('tw', 'a.txt')": "a.txt:2:two",
        "write(os.urandom(4).hex(), 'x')": r"Wrote \w+ \(1 line\)\.",
    }
    results = iter(whorl.cells(*(place.format(call) for call in calls for place in places)))
    for call, shown in calls.items():
        for place in places:
            result = next(results)
            assert result == shown or re.fullmatch(shown, result), place.format(call)


def test_the_value_is_the_whole_text_with_no_numbers(whorl):
    data = "\ufeff" + "".join(f"line é {number}\r\n" for number in range(1, 5001)) + "last\n"
    (path := whorl.project / "big").write_bytes(data.encode())

    def next_page(asked):
        return run(re.search(r"Next: (.*)\]", asked.last)[1])

    first, second, part, rest, tail, past, copies = whorl.cells(
        "read('big')",
        next_page,
        "read('big', offset=7, limit=1)",
        "read('big', 4999, lines=-1)",
        "read('big', -1)",
        "read('big', 9000)",
        "write('big', read('big')); print(read('big'), end='', file=open('b', 'w')); write('c', f'{read(\"big\")}')",
    )
    *rows, footer = first.split("\n")
    assert rows == [f"{number}\tline é {number}" for number in range(1, len(rows) + 1)]
    assert "of 5001" in footer and second.startswith(f"{len(rows) + 1}\t")
    assert part.startswith("7\tline é 7\n[") and tail.startswith("5001\tlast") and "has 5,001 lines" in past
    assert rest.startswith("4999\tline é 4999\n5000\tline é 5000\n5001\tlast")
    assert "unchanged" in copies and path.read_bytes() == data.encode()
    plain = data[1:].replace("\r", "")
    assert (whorl.project / "b").read_text() == (whorl.project / "c").read_text() == plain


def test_notebooks_pdfs_images_and_folders_are_read(whorl, model):
    cell = {"cell_type": "code", "source": ['a = "x"\n', "print(a)"], "outputs": [{"text": ["x\n"]}]}
    (notebook := whorl.project / "n.ipynb").write_text(json.dumps({"cells": [cell]}, indent=1) + "\n")
    (whorl.project / "r.pdf").write_bytes(PDF)
    Image.new("RGB", (8, 8)).save(whorl.project / "Shot 1.01\u202fAM.png")
    cells, _, pdf, refused, folder, missing, *pictures = whorl.cells(
        "read('n.ipynb')",
        "write('n.ipynb', read('n.ipynb')); edit('n.ipynb', '\"x\"\\nprint', '\"y\"\\nrepr')",
        "read('r.pdf')",
        "write('r.pdf', read('r.pdf'))",
        "read('.')",
        "read('m.ipynb')",
        "read('Shot 1.01 AM.png')",
        "attach_image('Shot 1.01 AM.png')",
    )
    assert '2\ta = "x"\n3\tprint(a)\n4\t# output:\n5\tx' in cells
    cell["source"] = ['a = "y"\n', "repr(a)"]
    assert notebook.read_text() == json.dumps({"cells": [cell]}, indent=1) + "\n"
    assert pdf.startswith("1\t--- page 1 ---\n2\tTotal: 42")
    assert "not a text file" in refused and (whorl.project / "r.pdf").read_bytes() == PDF
    assert "\tr.pdf" in folder and "Similar: 'n.ipynb'" in missing
    assert all("Attached" in result for result in pictures)
    assert [len(entry["content"]) for entry in whorl.entries("cell_result")[-2:]] == [2, 2]


def test_a_guessed_encoding_is_named_to_the_model(whorl, model):
    (whorl.project / "cz.txt").write_bytes("Příliš žluťoučký".encode("cp1250"))
    (whorl.project / "zh.txt").write_bytes("读取配置文件".encode("gbk"))
    (page,) = whorl.cells("read('cz.txt')", flags=("@zh.txt", "--context", "cz.txt"))
    message = "".join(model.requests[0].texts())
    assert "not UTF-8" in page and message.count("not UTF-8") == 2 and "读取配置文件" in message


def test_preloaded_names_can_be_variables_and_are_restored(whorl):
    (whorl.project / "a.txt").write_text("one\n")
    (whorl.project / "lacking.py").write_text("here = os.getcwd()\n")
    _, lacking = whorl.cells(
        "page = read('a.txt'); path = Path('a.txt'); loads = json.loads; os.mine = 4\n"
        "def size(): return len(read(path)) + len(os.sep)\n"
        "json = {'a': 1}; re = 2; grep = 3",
        "import lacking",
    )
    (restored,) = whorl.cells("page, path.name, loads('1'), size(), json, re, grep, os.mine", flags=("-c",))
    assert "NameError" in lacking
    assert "('one\\n', 'a.txt', 1, 5, {'a': 1}, 2, 3, 4)" in restored and "Lost" not in restored


@pytest.mark.slow  # it starts the scanner
def test_a_few_lines_of_a_private_key_are_masked(whorl):
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric import rsa

    pem = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    keys = [rsa.generate_private_key(65537, 2048).private_bytes(*pem).decode() for _ in range(3)]
    for name, key in zip("abc", keys, strict=True):
        (whorl.project / name).write_text(f"{key}port = 1\n")
    cells = (
        "read('a', start=5, lines=3)",
        "grep('port =', 'b', context=4)",
        "edit('c', 'port = 1', 'port = 2')",
    )
    whorl.settings(checkpoints=False)  # whose diffs would find the key too
    results = whorl.cells(*cells)
    assert all("[redacted key]" in result for result in results)
    log = whorl.logs()[-1].read_text()
    assert not [line for key in keys for line in key.splitlines()[1:-2] if line in log]
