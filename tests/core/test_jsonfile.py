"""The version and the values of a file that someone wrote by hand."""

import pytest

from whorl.core.errors import UsageError
from whorl.core.jsonfile import convert, read_object
from whorl.core.settings import Settings


def read(folder, version):
    (path := folder / "settings.json").write_text(f'{{"version": {version}, "a": 1}}')
    return read_object(path)


@pytest.mark.parametrize("version", ["1", "1.0", '"1"', '"1.0"'])
def test_version_one_may_be_written_in_any_way(tmp_path, version):
    assert read(tmp_path, version) == {"a": 1}


@pytest.mark.parametrize("version", ["1.5", "true", "null", '"latest"', "-1"])
def test_what_is_no_version_is_called_so(tmp_path, version):
    with pytest.raises(UsageError, match=f"whole number, such as 1, not {version}"):
        read(tmp_path, version)


def test_a_later_version_is_refused(tmp_path):
    with pytest.raises(UsageError, match="has version 2; this Whorl reads up to 1"):
        read(tmp_path, "2.0")


def test_a_misspelt_choice_is_answered_with_the_choices():
    with pytest.raises(
        UsageError, match=r"'HIGH' - at `defaultThinkingLevel`\. Write one of these: .*high, low"
    ):
        convert({"defaultThinkingLevel": "HIGH"}, Settings, "settings.json")
