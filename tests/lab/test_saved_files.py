"""Configs and data as spreadsheets and web pages leave them."""

import pytest

from whorl.core.errors import UsageError
from whorl.lab.tasks import labelled, longbench, rows
from whorl.lab.tomlfile import TomlFile


@pytest.mark.parametrize("above", ["", "sep=;\n", "My labels, 2031\n\n", "Source;survey\n;\n"])
def test_a_table_may_have_lines_above_its_header(tmp_path, above):
    table = f"{above}Text;Label\nOne;caf\xe9\nTwo;cafe\u0301\nThree;bar\n"
    (path := tmp_path / "a.csv").write_text(table)
    assert labelled.read([path], {}, False) == {"bar": ["Three"], "caf\xe9": ["One", "Two"]}
    path.write_text(f"{table}a;b;c\n")
    with pytest.raises(UsageError, match=f"line {len(above.splitlines()) + 5}: it has 3 columns"):
        labelled.read([path], {}, False)


def test_columns_with_capitals_are_found(tmp_path):
    header = "Id,context,question,choice_A,Choice B,choice-c,CHOICE_D,answer"
    (path := tmp_path / "a.csv").write_text(f"{header}\ne,Text,Which?,a,b,c,d,B\n")
    ((_, row),) = rows.read([path], longbench._Row)
    assert (row.choice_A, row.choice_B, row.choice_C, row.choice_D, row.id) == tuple("abcde")


def test_no_break_spaces_around_a_key_are_spaces_and_those_in_a_text_stay(tmp_path):
    (path := tmp_path / "a.toml").write_text('a\xa0=\xa0"x\xa0y"\nb = """\nc\xa0= 1"""\n')
    assert TomlFile(path).data == {"a": "x\xa0y", "b": "c\xa0= 1"}
