import importlib.util
import zipfile

import pytest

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
