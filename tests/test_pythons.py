"""The oldest and the newest Python on this machine that the package claims."""

import io
import subprocess
import tarfile
import tomllib
from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet

from testbed import extras
from testbed.checkouts import repository
from testbed.scripted import run
from testbed.studies import configure, evaluate
from whorl.lab.tasks import archives
from whorl.safety.sandbox.confinement.abilities import abilities

CLAIMED = SpecifierSet(
    tomllib.loads((extras.ROOT / "pyproject.toml").read_text())["project"]["requires-python"]
)


def archive_of(*members):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, link in members:
            member = tarfile.TarInfo(name)
            member.mode = 0o4555
            member.type, member.linkname = (tarfile.SYMTYPE, link) if link else (tarfile.REGTYPE, "")
            archive.addfile(member)
    return packed.getvalue()


def test_no_source_uses_what_tarfile_gained_after_3_11_2():
    newer = ("extractall(", "unpack_archive(", "tar_filter", "data_filter", "member.replace(")
    paths = (extras.ROOT / "src").rglob("*.py")
    texts = {path.name: path.read_text() for path in paths}
    assert not [(name, word) for name, text in texts.items() for word in newer if word in text]


def test_an_archive_keeps_its_links_and_writes_nothing_outside(tmp_path):
    archives.unpack(archive_of(("a/run", None), ("out", str(tmp_path))), folder := tmp_path / "good")
    assert ((folder / "a/run").stat().st_mode & 0o7777, (folder / "out").readlink()) == (0o755, tmp_path)
    escapes = [
        [("../escaped", None)],
        [(f"{tmp_path}/escaped", None)],
        [("up", ".."), ("up/escaped", None)],
        [("file", "../escaped"), ("file", None)],
    ]
    for number, members in enumerate(escapes):
        with pytest.raises(OSError, match="outside"):
            archives.unpack(archive_of(*members), tmp_path / str(number))
    assert not (tmp_path / "escaped").exists()


def installed_pythons():
    """By version. Debian 12's own is 3.11.2."""
    pyenv = Path("~/.pyenv/versions").expanduser().glob("3.*/bin/python")
    asking = "import platform; print(platform.python_version())"
    paths = [path for path in (*Path("/usr/bin").glob("python3.1[0-9]"), *pyenv) if path.exists()]
    found = {subprocess.check_output([path, "-c", asking], text=True).strip(): path for path in paths}
    return {
        tuple(map(int, version.split("."))): path for version, path in found.items() if version in CLAIMED
    }


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("which", [min, max])
def test_a_gated_run_is_captured_and_evaluated(whorl, model, which):
    pythons = installed_pythons()
    if not (pythons and abilities().namespaces):
        pytest.skip("This needs another Python, and user namespaces.")
    programs = extras.environment(whorl.root / "venv", "lab", python=pythons[which(pythons)])
    whorl.command = str(programs / "whorl")
    repository(whorl.project, {"port.txt": "80\n", "tests/check.sh": "grep -qx 81 port.txt\n"})
    model.otherwise = lambda asked: "Done." if asked.results else run("!echo 81 > port.txt")
    gated = whorl("-p", "--autonomous-gate", "sh tests/check.sh", "--protect", "tests", "Use port 81.")
    assert gated.returncode == 0, gated.stderr
    captured = whorl("eval", "capture", "--all", "--out", "tasks")
    assert captured.returncode == 0, captured.stderr
    configure(whorl)
    assert [row["score"] for row in evaluate(whorl).values()] == [1]
