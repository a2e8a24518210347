"""The feature that CONTRIBUTING.md shows works when it is added as that page says."""

import shutil
import subprocess
import sys
from pathlib import Path

import whorl as package
from testbed.manual import CONTRIBUTING, examples
from testbed.scripted import run


def test_a_feature_is_one_folder_and_one_line_in_the_list(whorl, model):
    clone = whorl.root / "clone" / "whorl"
    shutil.copytree(Path(package.__file__).parent, clone)
    feature = next(block.text for block in examples(CONTRIBUTING) if block.language == "python")
    (clone / "features/bell").mkdir()
    (clone / "features/bell/__init__.py").touch()
    (clone / "features/bell/feature.py").write_text(feature)
    feature_list = clone / "server/host/feature_list.py"
    listed = feature_list.read_text().replace("# Add a feature here", "Bell,  #")
    feature_list.write_text(f"from whorl.features.bell.feature import Bell\n{listed}")

    def print_mode(*words):
        command = [sys.executable, "-m", "whorl", "--cwd", whorl.project, "-p", *words]
        return subprocess.run(command, cwd=clone.parent, env=whorl.env, capture_output=True, text=True)

    model.script(run("bell.ring('done')"), "ok")
    assert "The bell rang: done" in print_mode("go").stderr
    assert print_mode("-c", "/rings").stdout == "Rings so far: 1\n"
