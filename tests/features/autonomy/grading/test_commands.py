import pytest

from whorl.features.autonomy.grading.commands import scripts


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("sh check.sh", "check.sh"),
        ("bash -eu ./check.sh app.py > out.txt 2>&1", "check.sh"),
        ("CI=1 timeout 60 ./check.sh && python3 -u grade.py app.py", "check.sh grade.py"),
        ("cd sub; uv run python inner.py", "sub/inner.py"),
        ("sh -c 'python grade.py | tee out.txt'", "grade.py"),
        ("python -m pytest -q grade.py::test_one sub", "grade.py"),
        ("sh < check.sh", "check.sh"),
        ("./run", "run"),
        ("(cd sub && sh -e inner.py); sh check.sh -c", "sub/inner.py check.sh"),
        ("/usr/bin/env uv run grade.py && uv run -q mypy ./app.py", "grade.py"),
        ("timeout -s KILL 60 sh check.sh; uv run --with six python grade.py", "check.sh grade.py"),
        ("time -p sh check.sh; A=/b conda run -n base python grade.py", "check.sh grade.py"),
        ('sh "$PWD/check.sh"; python ~/grade.py; $(pwd)/run', "check.sh grade.py run"),
        ('test "$(sh check.sh)" = `python grade.py`', "check.sh grade.py"),
        ("{ sh check.sh; } # first\npython \\\n grade.py", "check.sh grade.py"),
        ("pytest gr*.py --junitxml out.txt; python -m unittest sub/inner.py", "grade.py sub/inner.py"),
        ("python -m coverage run -m pytest grade.py; make -f run", "grade.py run"),
        ("python -u -m mypy app.py; node --check app.py; cd; ) sh -c", ""),
        ("grep -q done out.txt && python -m mypy app.py && python -c 'import app' app.py", ""),
        ("/bin/true; python missing.py; echo 'unclosed", ""),
    ],
)
def test_the_scripts_that_a_gate_runs_are_told_from_the_files_that_it_reads(tmp_path, command, expected):
    (tmp_path / "sub").mkdir()
    for name in ("check.sh", "grade.py", "app.py", "out.txt", "run", "sub/inner.py"):
        (tmp_path / name).write_text("true")
    assert [
        str(path.relative_to(tmp_path)) for path in scripts(command, tmp_path, {"HOME": str(tmp_path)})
    ] == expected.split()
