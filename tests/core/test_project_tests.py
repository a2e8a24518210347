import pytest

from testbed.checkouts import write
from whorl.core.project_tests import find_test_commands

NODE = '{"scripts": {"test": "vitest"}}'


@pytest.mark.parametrize(
    ("files", "commands"),
    [
        ({"a.py": "", "pyproject.toml": "[project]"}, []),
        ({"pyproject.toml": "[tool.pytest.ini_options]", "conftest.py": ""}, ["pytest"]),
        ({"pytest.ini": "", "uv.lock": ""}, ["uv run pytest"]),
        ({"pytest.ini": "", "uv.lock": "", ".venv/bin/pytest": ""}, [".venv/bin/pytest"]),
        ({"package.json": NODE}, ["npm test"]),
        ({"package.json": NODE, "pnpm-lock.yaml": ""}, ["pnpm test"]),
        ({"package.json": '{"scripts": {"test": "echo \\"Error: no test specified\\" && exit 1"}}'}, []),
        ({"Makefile": "all:\r\ntest: all\r\n", "go.mod": ""}, ["make test", "go test ./..."]),
        ({"Makefile": "test := 1\ntest-all:\n"}, []),
        ({"build.gradle.kts": "", "gradlew": ""}, ["./gradlew test"]),
        ({"Cargo.toml/a": ""}, []),
    ],
)
def test_only_an_evident_command_is_found(tmp_path, files, commands):
    write(tmp_path, files)
    assert find_test_commands(tmp_path) == commands
