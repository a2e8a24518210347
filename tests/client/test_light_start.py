import pytest

pytestmark = pytest.mark.warm


def test_printing_imports_no_heavy_module_even_for_goals_and_commands(whorl, model):
    model.otherwise = "done"
    env = whorl.env | {"PYTHONPROFILEIMPORTTIME": "1"}
    finished = whorl("--detach", "--goal", "Rest", "/goal pause", env=env)
    assert finished.returncode == 0, finished
    printed = whorl("-p", "/usage", "hello", env=env)
    assert printed.stdout == "done\n", printed

    imported = {line.rpartition("|")[2].strip() for line in (finished.stderr + printed.stderr).splitlines()}
    assert {"whorl.features.autonomy.stubs", "whorl.features.learning.stubs"} <= imported
    assert not imported & {"asyncio", "msgspec", "typing", "dataclasses"}
