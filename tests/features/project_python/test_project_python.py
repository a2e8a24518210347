"""Commands run in the project's environment, and an edited module never runs its old code unnoticed."""

import base64
import hashlib
import sysconfig
import venv
from pathlib import Path

import pytest

from testbed.checkouts import repository, write

pytestmark = pytest.mark.warm

WHICH = "!python -c 'import only_here; print(only_here.NAME)'"
STALE = "[The kernel still has the old code of {}. An import in a cell reloads it.]"
RELOADED = "[Reloaded {}. Objects that were made before keep the old code or value{}.]"


def environment(folder, name):
    venv.create(folder, symlinks=True)
    packages = sysconfig.get_path("purelib", "venv", vars={"base": str(folder)})
    write(Path(packages), {"only_here.py": f"NAME = {name!r}"})
    return folder


def test_commands_use_the_nearest_environment_however_it_was_made(whorl):
    project, user = whorl.project, Path(whorl.env["HOME"])
    repository(project, {"poetry/poetry.lock": "", "conda/environment.yml": "name: lab\n", "plain/a": ""})
    environment(project / ".venv", "top")
    environment(project / "api/venv", "api")
    digest = base64.urlsafe_b64encode(hashlib.sha256(bytes(project / "poetry")).digest()).decode()[:8]
    environment(user / f".cache/pypoetry/virtualenvs/app-{digest}-py3.12", "poetry")
    conda = environment(user / "miniforge/envs/lab", "conda")
    write(
        user, {".conda/environments.txt": f"{user}/miniforge\n{conda}\n", f"{conda}/conda-meta/history": ""}
    )
    folders = ("plain", "../api", "../poetry", "../conda")
    first, *others, variables = whorl.cells(
        WHICH,
        *(cell for folder in folders for cell in (f"%cd -q {folder}", WHICH)),
        "!echo $CONDA_PREFIX,$VIRTUAL_ENV",
    )
    assert first.startswith("top\n") and "[Shell commands run in the project's environment, .venv." in first
    assert [result.split()[0] for result in others[1::2]] == ["top", "api", "poetry", "conda"]
    assert others[1] == "top" and variables == f"{conda},"


def test_a_command_gets_the_environment_of_the_folder_that_it_works_in(whorl):
    environment(whorl.project / ".venv", "top")
    environment(whorl.project / "my api/.venv", "api")
    which = WHICH[1:]
    cells = [f"bash({which!r}, cwd={folder!r})" for folder in ("my api", "/")]
    results = whorl.cells(*cells, f"!cd 'my api' && {which}", f"%%bash\ncd 'my api'\n{which}", WHICH)
    assert [result.split()[0] for result in results] == ["api", "top", "api", "api", "top"]


def test_what_the_user_or_a_cell_chose_comes_first_and_no_snapshot_keeps_the_environment(whorl):
    environment(whorl.project / ".venv", "project")
    other = environment(whorl.root / "other", "other")
    put_first = f"import os; os.environ['PATH'] = '{other}/bin:' + os.environ['PATH']"
    take_back = "os.environ['PATH'] = os.environ['PATH'].partition(':')[2]"
    assert whorl.cells(put_first, WHICH, take_back, WHICH)[1::2] == ["other", "project"]
    whorl.env |= {"VIRTUAL_ENV": str(other), "PATH": f"{other}/bin:{whorl.env['PATH']}"}
    assert whorl.cells("1", WHICH, "!echo $VIRTUAL_ENV", flags=("-c",))[1:] == ["other", str(other)]


def test_the_advice_on_a_package_that_only_the_project_has_works(whorl):
    environment(whorl.project / ".venv", "found")
    code = "import only_here\nprint(only_here.NAME)"
    advised, followed, nowhere = whorl.cells(code, f"%%python\n{code}", "import is_nowhere")
    assert "make `%%python` its first line" in advised and followed == "found"
    assert nowhere.endswith("No module named 'is_nowhere'")


def test_an_edited_module_is_named_as_old_until_an_import_reloads_it_with_its_importers(whorl):
    core = (
        "print('ran')\nLIMIT = 1000\ngone = 0\ndef f(): return 'one'\nclass C:\n  def m(self): return 'one'\n"
    )
    files = {"__init__.py": "from .api import twice", "api.py": "from .core import LIMIT\ntwice = 2 * LIMIT"}
    write(whorl.project / "shop", files | {"core.py": core})
    write(whorl.project, {"late.py": "from shop.core import f\nseen = f()"})
    stale = STALE.format("shop.core")
    expected = {
        "import shop; from shop.core import f as g, C, LIMIT; old = C()": "ran",
        "!touch shop/core.py; python3 -m compileall -q shop": "(no output)",
        "!sed -i 's/one/two/; s/1000/2000/; /gone/d' shop/core.py": stale,
        "1": "1",
        "g()": f"'one'\n{stale}",
        "import shop\nshop.twice, g(), C().m(), old.m(), hasattr(shop.core, 'gone')": (
            "ran\n(4000, 'two', 'two', 'one', False)\n"
            + RELOADED.format("shop, shop.api, shop.core", ", such as LIMIT, old")
        ),
        "import shop; g()": "'two'",
        "!sed -i s/two/six/ shop/core.py\nimport late; late.seen": (
            f"ran\n'six'\n{RELOADED.format('shop.core', '')}\n{STALE.format('shop.api')}"
        ),
    }
    results = [result.replace("\n\n", "\n") for result in whorl.cells(*expected)]
    assert results == list(expected.values())


def test_a_failed_reload_keeps_the_old_module_and_a_circle_of_imports_settles(whorl):
    write(whorl.project, {"a.py": "import b\nX = 1\n", "b.py": "import a\n"})
    _, failed, kept, mended, again, lacking, retried = whorl.cells(
        "import a",
        "!printf 'import b\\nX = 2\\n1 / 0' > a.py\nimport a",
        "a.X",
        "!sed -i '$d' a.py\nimport a; a.X",
        "import a, b; a.X",
        "!echo 'from a import Y' > c.py\nimport c",
        "!echo 'Y = 3' >> a.py\nimport c; c.Y",
    )
    assert "<cell" in failed and "a.py, line 3" in failed and "ZeroDivisionError" in failed
    assert kept.startswith("1\n") and STALE.format("a") in kept
    assert mended.startswith("2\n") and "[Reloaded a, b." in mended and again == "2"
    assert "ImportError" in lacking and retried.startswith("3\n")
