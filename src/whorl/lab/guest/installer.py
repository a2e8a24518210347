"""Writing the files that install the running Whorl in a container."""

import shutil
import zipfile
from importlib import metadata
from pathlib import Path

import whorl

FOLDER = "/installed-agent/whorl"
WHORL = f"{FOLDER}/venv/bin/whorl"
STOPPED_BY_A_LIMIT = 3
"""An exit code of `whorl -p`."""
ADVICE = "Your processes end when you finish. Start any that must go on, such as a server, with `setsid`."
"""For the agent, since the work there is graded after it has gone."""


def write(folder: Path) -> None:
    """Write a wheel of the running code, wherever that came from, and `install.sh`, which installs it."""
    shutil.copy(Path(__file__).with_name("install.sh"), folder)
    package = Path(whorl.__file__).parent
    name = f"whorl_agent-{whorl.__version__}"
    needs = "".join(f"Requires-Dist: {need}\n" for need in metadata.requires("whorl-agent") or ())
    about = {
        "METADATA": f"Metadata-Version: 2.1\nName: whorl-agent\nVersion: {whorl.__version__}\n{needs}",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "entry_points.txt": "[console_scripts]\nwhorl = whorl.cli.main:main\n",
        "RECORD": "",
    }
    with zipfile.ZipFile(folder / f"{name}-py3-none-any.whl", "w", strict_timestamps=False) as wheel:
        for path in package.rglob("*"):
            if path.is_file() and "__pycache__" not in path.parts:
                wheel.write(path, path.relative_to(package.parent))
        for file, text in about.items():
            wheel.writestr(f"{name}.dist-info/{file}", text)
