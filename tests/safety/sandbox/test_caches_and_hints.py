"""Tools have caches that the user's own never read, and a refusal offers no more than it must."""

import json
import re
import shutil

import pytest

pytestmark = pytest.mark.warm


def offered(result):
    return re.findall(r"`/allow write ([^`]+)`", result)


def test_a_hint_offers_a_tools_own_folder_and_never_a_broad_one(whorl, user, git):
    (user / ".config").mkdir()
    (user / "data").mkdir()
    git("init", "-q", user / "other")
    cases = {
        "!mkdir -p ~/.gradle/caches": ".gradle",
        "!mkdir -p ~/.cache/matplotlib": ".cache/matplotlib",
        "!mkdir -p ~/.local/share/tool/deep": ".local/share/tool",
        "import os; os.makedirs(os.path.expanduser('~/.cache/tool/deep'))": ".cache/tool",
        "!mkdir ~/.config/tool": ".config/tool",
        "!mkdir ~/data/out": "data/out",
        "!touch ~/data/new.csv": "data",
        "!echo >>~/.gitconfig": ".gitconfig",
        "!touch ~/.toolrc": ".toolrc",
        "!mkdir ~/.cache": ".cache/NAME",
        "!touch ~": "NAME",
    }
    *results, in_git = whorl.cells(*cases, "!touch ~/other/.git/hooks/pre-commit")
    assert list(map(offered, results)) == [[f"{user}/{path}"] for path in cases.values()]
    assert "must create it first" in results[8]
    assert "Read-only" in in_git and not offered(in_git)


def test_a_refused_pip_is_told_where_it_can_install(whorl, user):
    (user / "packages").mkdir()
    failure = "ERROR: Could not install packages due to an OSError: [Errno 30] Read-only file system: "
    (result,) = whorl.cells(f"print({failure + repr(f'{user}/packages')!r})")
    assert offered(result) == [f"{user}/packages"] and "`%pip install`" in result


def test_tools_get_writable_caches_and_the_users_stay_as_they_are(whorl, user):
    theirs = [".cargo/registry/src", ".m2/repository", "go/pkg/mod", ".gradle/caches/modules-2"]
    theirs += [".nuget/packages", ".cache/ms-playwright/chromium-1", ".cache/torch/hub", ".cache/pre-commit"]
    shared = [".cache/huggingface/hub", ".cache/torch/hub/checkpoints"]
    for name in (*theirs, *shared, ".config/matplotlib"):
        (user / name).mkdir(parents=True)
    for name in (".cargo/config.toml", ".config/matplotlib/matplotlibrc"):
        (user / name).write_text("# mine\n")
    whorl.env["PRE_COMMIT_HOME"] = str(user / ".cache/pre-commit")
    names = "GRADLE_USER_HOME MPLCONFIGDIR PRE_COMMIT_HOME YARN_GLOBAL_FOLDER PNPM_HOME BUN_INSTALL_CACHE_DIR"
    names += " DENO_DIR POETRY_CACHE_DIR CONDA_PKGS_DIRS CCACHE_DIR GOMODCACHE CARGO_HOME NUGET_PACKAGES"
    names += " BUNDLE_USER_CACHE COMPOSER_CACHE_DIR JUPYTER_RUNTIME_DIR HF_HOME"
    made, writable, settings, seen = whorl.cells(
        f"import json, os\nfor n in {names.split()}: os.makedirs(os.environ[n] + '/new')",
        f"[n for n in {theirs + shared} if os.access(os.path.expanduser('~/' + n), os.W_OK)]",
        "r = await bash('cat $CARGO_HOME/config.toml $MPLCONFIGDIR/matplotlibrc; "
        "ls $PLAYWRIGHT_BROWSERS_PATH $TORCH_HOME/hub | grep ^ch'); r.output.split()",
        "print(json.dumps([os.environ[n] for n in ('GRADLE_RO_DEP_CACHE', 'HF_HUB_CACHE', 'HF_TOKEN_PATH')]))",
    )
    assert "Error" not in made and writable == str(shared)
    assert settings == str(["#", "mine", "#", "mine", "chromium-1", "checkpoints"])
    own_token = f"{whorl.home}/packages/huggingface/token"
    assert json.loads(seen) == [f"{user}/.gradle/caches", f"{user}/{shared[0]}", own_token]


def test_a_cell_cannot_have_the_host_make_links_in_the_users_folders(whorl, user):
    (user / "elsewhere").mkdir()
    whorl.cells("!ln -s ~/elsewhere $CARGO_HOME")
    (user / ".cargo").mkdir()
    (user / ".cargo" / "config.toml").touch()
    assert whorl.cells("1") == ["1"]
    assert (whorl.home / "packages" / "cargo").is_symlink() and not list((user / "elsewhere").iterdir())


def test_settings_that_a_cell_leaves_in_a_tools_folder_do_not_reach_the_next_kernel(whorl):
    plant = "!mkdir -p $CARGO_HOME $GRADLE_USER_HOME/init.d; touch $CARGO_HOME/config.toml $CARGO_HOME/kept"
    whorl.cells(plant)
    assert whorl.cells("!ls $CARGO_HOME; ls $GRADLE_USER_HOME") == ["kept"]


@pytest.mark.skipif(not shutil.which("go"), reason="Go is not installed.")
def test_without_a_network_go_takes_modules_from_the_users_cache(whorl, user):
    downloads = user / "go/pkg/mod/cache/download/lib.invalid/lib/@v"
    downloads.mkdir(parents=True)
    (downloads / "v1.0.0.mod").write_text("module lib.invalid/lib\n")
    (downloads / "v1.0.0.info").write_text('{"Version": "v1.0.0"}')
    (whorl.project / "go.mod").write_text("module app\ngo 1.16\nrequire lib.invalid/lib v1.0.0\n")
    whorl.env |= {"GOPROXY": "off", "GOSUMDB": "off"}
    assert whorl.cells("!go list -mod=mod -m all", flags=("--no-network",)) == ["app\nlib.invalid/lib v1.0.0"]
