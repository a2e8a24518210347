import importlib.util
import re
import venv
import zipfile

import pytest

from testbed.scripted import run

pytestmark = pytest.mark.warm


def wheel(folder, name):
    path = folder / f"{name}-1.0-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(f"{name}.py", "VALUE = 42\n")
        archive.writestr(
            f"{name}-1.0.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n"
        )
        archive.writestr(
            f"{name}-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        archive.writestr(f"{name}-1.0.dist-info/RECORD", "")
    return path


@pytest.mark.slow
def test_pip_installs_for_this_project_only_and_never_touches_whorl(whorl):
    wheel(whorl.root, "tiny_extra")
    results = whorl.cells(
        f"%pip install --no-index --find-links {whorl.root} tiny_extra>=1",
        "import tiny_extra; tiny_extra.__file__",
        "%pip uninstall -y msgspec",
        "import subprocess, sys; subprocess.run([sys.executable, '-c', 'import tiny_extra, msgspec']).returncode",
    )
    assert "Successfully installed" in results[0]
    assert results[1].startswith(f"'{whorl.home}/overlays/project-")
    assert "outside environment" in results[2] and results[3] == "0"
    assert importlib.util.find_spec("tiny_extra") is None
    assert list(whorl.project.iterdir()) == []
    assert whorl.cells("import tiny_extra; tiny_extra.VALUE") == ["42"]
    (other := whorl.root / "other").mkdir()
    assert "ModuleNotFoundError" in whorl.cells("import tiny_extra", flags=("--cwd", str(other)))[0]


@pytest.mark.slow
def test_the_advice_for_a_projects_environment_without_pip_works(whorl):
    wheel(whorl.root, "tiny_extra")
    venv.create(whorl.project / ".venv", symlinks=True)
    whorl.env["PATH"] = "/usr/bin:/bin"  # which has no uv

    def follow(asked):
        advice = re.search("use `(.*)`", asked.last)[1]
        return run(f"{advice} --no-index --find-links {whorl.root} tiny_extra")

    results = whorl.cells("!true", follow, "%%python\nimport tiny_extra\nprint(tiny_extra.__file__)")
    assert results[2].startswith(str(whorl.project / ".venv"))
