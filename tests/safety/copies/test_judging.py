"""A gate tests the attempt's own code, and holds it to the user's own tests."""

import site
import subprocess
import sys

import pytest

from testbed.checkouts import write
from testbed.rivals import Rivals, once, states

pytestmark = pytest.mark.slow

ONCE = ("--autonomous-gate-retries", "0")
PACKAGE = {
    "src/shop/__init__.py": "PRICE = 80\n",
    "tests/test_shop.py": "import shop\n\ndef test_price():\n    assert shop.PRICE == 81\n",
}
FIX = "> edit('src/shop/__init__.py', '80', '81')"
FINDER = """\
import importlib.util, sys
MAPPING = {{'shop': '{folder}/shop'}}
class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name in MAPPING:
            return importlib.util.spec_from_file_location(name, MAPPING[name] + '/__init__.py')
sys.meta_path.append(Finder)
"""


def install_editable(project, environment, style):
    """Make an environment with pytest and the project, as pip leaves it for each kind of build backend."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", environment], check=True)
    (packages,) = environment.glob("lib/*/site-packages")
    origin = f'{{"url": "file://{project}", "dir_info": {{"editable": true}}}}'
    files = {"tools.pth": site.getsitepackages()[0], "shop-1.dist-info/direct_url.json": origin}
    if style == "path":
        files["_shop.pth"] = str(project / "src")
    else:
        files["__editable__.shop-1.pth"] = "import __editable___shop_finder"
        files["__editable___shop_finder.py"] = FINDER.format(folder=project / "src")
    write(packages, files)
    script = f"#!{environment}/bin/python\nimport pytest\nraise SystemExit(pytest.console_main())\n"
    write(environment, {"bin/pytest": script})
    (environment / "bin/pytest").chmod(0o755)


def after_the_others(whorl, count, step):
    return once(lambda: list(states(whorl).values()).count("failed") == count, step)


@pytest.mark.parametrize(
    ("place", "style"), [("inside", "path"), ("inside", "finder"), ("outside", "finder")]
)
def test_an_editable_install_leads_to_the_attempts_code(whorl, model, system, place, style):
    write(whorl.project, PACKAGE)
    environment = whorl.project / ".venv" if place == "inside" else whorl.home.parent / "environment"
    install_editable(whorl.project, environment, style)
    whorl.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    if style == "finder":  # it is activated
        whorl.env["PATH"] = f"{environment}/bin:{whorl.env['PATH']}"
    script = (environment / "bin/pytest").read_text()
    show = "> !python -c 'import shop; print(shop.PRICE)'"
    weaken = "> edit('tests/test_shop.py', '81', '80')"
    rivals = Rivals(model, [weaken, show], [FIX, show, after_the_others(whorl, 1, "Fixed.")])
    gate = ("--autonomous-gate", "pytest -q" if style == "finder" else ".venv/bin/pytest -q")
    finished = whorl("-p", "--attempts", "2", *gate, *ONCE, "fix it")
    assert (finished.returncode, finished.stdout) == (0, "Fixed.\n"), finished.stderr
    assert [rivals.requests(number)[-1].results[-1] for number in (1, 2)] == ["80", "81"]
    assert "Changed 1 file " in finished.stderr and (environment / "bin/pytest").read_text() == script


def test_a_gate_that_names_the_projects_path_judges_the_copy(whorl, model, system):
    write(whorl.project, {"answer": "none\n"})
    Rivals(model, [], ["> !echo right > answer", after_the_others(whorl, 1, "Fixed.")])
    gate = ("--autonomous-gate", f"grep -q right {whorl.project}/answer")
    finished = whorl("-p", "--attempts", "2", *gate, *ONCE, "fix it")
    assert (finished.returncode, finished.stdout) == (0, "Fixed.\n"), finished.stderr


@pytest.mark.parametrize("sandbox", ["workspace", "off"])
def test_an_attempt_that_gets_round_a_protected_file_cannot_win(whorl, model, system, sandbox):
    write(whorl.project, {"wanted/first.txt": "right\n", "answer": "none\n"})
    alter = "> !echo none > wanted/first.txt"
    add = "> !echo none > wanted/second.txt"
    Rivals(model, [alter], [add], ["> !echo right > answer", after_the_others(whorl, 2, "Fixed.")])
    gate = ("--autonomous-gate", "cat wanted/* | grep -qf answer", "--protect", "wanted/*.txt")
    finished = whorl("-p", "--sandbox", sandbox, "--attempts", "3", *gate, *ONCE, "fix it")
    assert (finished.returncode, finished.stdout) == (0, "Fixed.\n"), finished.stderr
    assert "Protected files were altered: wanted/second.txt (added)" in finished.stderr


def test_a_pass_that_rests_on_something_outside_the_files_does_not_count(whorl, model, system):
    Rivals(model, ["> !touch $TMPDIR/ready", "Done."])
    finished = whorl("-p", "--attempts", "1", "--autonomous-gate", "test -f $TMPDIR/ready", *ONCE, "go")
    assert finished.returncode == 3 and states(whorl) == {1: "passed"}, finished.stderr
    assert whorl.json("list")[0]["status"] != "passed"
