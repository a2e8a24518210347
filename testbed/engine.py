"""A stand-in for `docker` and `podman`, which runs commands in Linux namespaces and never reaches an engine.

An image is a folder, under which this machine's programs are mounted read-only. A container has its own
root, processes and loopback, and no other network. It knows only the commands and flags that Whorl uses.
"""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

SOURCE = Path(__file__).resolve().parent.parent / "src"
_VENV = str(Path(sys.executable).parent.parent)  # `sys.prefix` is another under -S
_SHARED = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc", sys.base_prefix, _VENV, str(SOURCE))
_PATH = "/opt/bin:/usr/bin:/bin:/usr/sbin"
_LOOPBACK_UP = (
    "import fcntl, socket, struct; "
    "fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH14x', b'lo', 0x41))"  # SIOCSIFFLAGS
)
_LINKING_UV = f"""#!/bin/sh
mkdir -p venv/bin
for name in python whorl; do
    printf '#!/bin/sh\\nexec {_VENV}/bin/%s "$@"\\n' $name >venv/bin/$name
    chmod +x venv/bin/$name
done
"""
"""It takes the place of uv in every image, and links this environment's Whorl in place of installing one."""


def refusing(folder: Path) -> Path:
    """Fill a folder, for the front of `PATH`, with engines that never answer."""
    folder.mkdir(exist_ok=True)
    for name in ("docker", "podman"):
        _write_program(folder / name, "#!/bin/sh\necho 'No engine is running' >&2\nexit 1\n")
    return folder


class StandIn:
    """The engine `name`, first on the `PATH` in `env`. The other engine never answers."""

    def __init__(self, folder: Path, env: dict[str, str], name: str = "docker") -> None:
        self.folder = folder
        for part in ("images", "containers"):
            (folder / part).mkdir(parents=True)
        programs = refusing(folder / "bin")
        words = shlex.join([sys.executable, "-IS", __file__, str(folder)])
        _write_program(programs / name, f'#!/bin/sh\nexec {words} "$@"\n')
        env["PATH"] = f"{programs}:{env['PATH']}"

    def install_for_real(self, variables: dict[str, str]) -> None:
        """Give containers this machine's network and these variables, and no `uv` that only links."""
        (self.folder / "online.json").write_text(json.dumps(variables))

    def calls(self, command: str = "") -> list[list[str]]:
        path = self.folder / "calls.jsonl"
        calls = map(json.loads, path.read_text().splitlines()) if path.exists() else ()
        return [call for call in calls if command in ("", call[0])]

    def containers(self) -> list[Path]:
        return list((self.folder / "containers").iterdir())

    def close(self) -> None:
        for container in self.containers():
            _remove(container)


def _write_program(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


def _flags(words: list[str], alone: tuple[str, ...] = ()) -> tuple[dict[str, list[str]], list[str]]:
    """Split the flags at the start of `words` from the rest. Those in `alone` take no value."""
    flags: dict[str, list[str]] = {}
    words = list(words)
    while words and words[0].startswith("-"):
        flag = words.pop(0)
        flags.setdefault(flag, []).append("" if flag in alone else words.pop(0))
    return flags, words


def _pairs(flags: dict[str, list[str]]) -> dict[str, str]:
    return dict(pair.split("=", 1) for pair in flags.get("--env", ()))


def _in_namespaces(folder: Path, about: dict[str, Any], command: list[str]) -> list[str]:
    """Return the words that run a command with `folder` as its root."""
    root = shlex.quote(str(folder / "root"))
    steps = [f"mkdir -p {root}/dev {root}/proc", f"mount --rbind /dev {root}/dev"]
    steps.append(f"mount -t proc proc {root}/proc")
    for path in map(shlex.quote, filter(os.path.exists, _SHARED)):
        steps += [f"mkdir -p {root}{path}", f"mount --rbind -o ro {path} {root}{path}"]
    if not about["is_online"]:
        steps.append(shlex.join([sys.executable, "-IS", "-c", _LOOPBACK_UP]))
    steps.append(f"exec unshare --root={root} --wd={shlex.quote(about['workdir'])} {shlex.join(command)}")
    network = [] if about["is_online"] else ["--net"]
    apart = ["unshare", "--map-root-user", "--mount", "--pid", "--fork", "--kill-child", *network]
    return [*apart, "sh", "-ec", "\n".join(steps)]


def _new_image(image: Path) -> dict[str, Any]:
    shutil.rmtree(image, ignore_errors=True)
    for name in ("tmp", "root"):
        (image / "root" / name).mkdir(parents=True)
    about: dict[str, Any] = {"workdir": "/", "env": {"PATH": _PATH, "HOME": "/root"}, "is_online": False}
    online = image.parent.parent / "online.json"
    if online.exists():
        about["is_online"] = True
        about["env"] |= json.loads(online.read_text()) | {"PATH": f"{sys.base_prefix}/bin:{_PATH}"}
        _write_program(image / "root/opt/bin/curl", "#!/bin/sh\nexit 1\n")
    else:
        _write_program(image / "root/opt/bin/uv", _LINKING_UV)
    (image / "about.json").write_text(json.dumps(about))
    return about


def _build(image: Path, context: Path) -> None:
    """Follow a Dockerfile's WORKDIR, ENV, COPY and RUN. An image that is there already is kept."""
    if (image / "built").exists():
        return
    about = _new_image(image)

    def inside(path: str) -> Path:
        return image / "root" / os.path.join(about["workdir"], path).lstrip("/")

    for line in (context / "Dockerfile").read_text().splitlines():
        match line.split(maxsplit=1):
            case ["WORKDIR", path]:
                inside(path).mkdir(parents=True, exist_ok=True)
                about["workdir"] = path
            case ["ENV", pair]:
                about["env"].update([pair.split("=", 1)])
            case ["COPY", paths]:
                source, target = paths.split()
                (inside(target) if target.endswith("/") else inside(target).parent).mkdir(exist_ok=True)
                shutil.copy(context / source, inside(target))
            case ["RUN", command]:
                if subprocess.call(_in_namespaces(image, about, ["sh", "-c", command]), env=about["env"]):
                    sys.exit(f"The step `{command}` failed")
    (image / "about.json").write_text(json.dumps(about))
    (image / "built").touch()


def _start(container: Path, image: Path, env: dict[str, str], command: list[str]) -> None:
    shutil.copytree(image, container, symlinks=True)
    about = json.loads((container / "about.json").read_text())
    about["env"] |= env
    words = _in_namespaces(container, about, ["sh", "-c", 'echo; exec "$@" >/dev/null', "sh", *command])
    quiet = subprocess.DEVNULL
    holder = subprocess.Popen(
        words, env=about["env"], stdin=quiet, stdout=subprocess.PIPE, stderr=quiet, start_new_session=True
    )
    if not (holder.stdout and holder.stdout.readline()):
        sys.exit("The container did not start")
    about["pid"] = int(Path(f"/proc/{holder.pid}/task/{holder.pid}/children").read_text())
    (container / "about.json").write_text(json.dumps(about))


def _about(container: Path) -> dict[str, Any]:
    if not container.exists():
        sys.exit(f"No such container: {container.name}")
    return dict(json.loads((container / "about.json").read_text()))


def _is_running(container: Path) -> bool:
    try:
        return os.path.samefile(f"/proc/{_about(container)['pid']}/root", container / "root")
    except (OSError, KeyError):
        return False


def _remove(container: Path) -> None:
    if _is_running(container):
        os.kill(_about(container)["pid"], signal.SIGKILL)
    shutil.rmtree(container, ignore_errors=True)


def _execute(container: Path, flags: dict[str, list[str]], command: list[str]) -> int:
    """As with a real engine, the command goes on if this process is killed."""
    about = _about(container)
    network = [] if about["is_online"] else ["--net"]
    entering = ["nsenter", f"--target={about['pid']}", "--user", "--mount", "--pid", "--root", *network]
    workdir = flags.get("--workdir", [about["workdir"]])[0]
    words = [*entering, "--preserve-credentials", "env", f"--chdir={workdir}", *command]
    return subprocess.call(words, env=about["env"] | _pairs(flags), start_new_session=True)


def _compose(folder: Path, flags: dict[str, list[str]], action: str) -> None:
    """Start or remove the service `main`. The compose files must be JSON, which is also YAML."""
    main: dict[str, Any] = {}
    for path in map(Path, flags["-f"]):
        given = json.loads(os.path.expandvars(path.read_text()))["services"].get("main", {})
        main |= given | {"environment": main.get("environment", {}) | given.get("environment", {})}
    container = folder / "containers" / main["container_name"]
    if action == "down":
        _remove(container)
        return
    image = folder / "images" / flags["-p"][0]
    _build(image, Path(flags["-f"][0]).parent / main["build"]["context"])
    _start(container, image, main["environment"], main["command"])


def _answer(folder: Path, words: list[str]) -> int:
    images = folder / "images"
    containers = folder / "containers"
    with (folder / "calls.jsonl").open("a") as calls:
        calls.write(json.dumps(words) + "\n")
    match words:
        case ["info"] | ["compose", "version"] | ["network", "connect" | "disconnect", _, _]:
            pass
        case ["build", "--tag", image, context]:
            _build(images / image, Path(context))
        case ["image", "inspect", image]:
            return int(not (images / image).exists())
        case ["pull", image]:
            _new_image(images / image)
        case ["run", *rest]:
            flags, (image, *command) = _flags(rest, ("--detach",))
            _start(containers / flags["--name"][0], images / image, _pairs(flags), command)
        case ["exec", *rest]:
            flags, (name, *command) = _flags(rest, ("--interactive",))
            return _execute(containers / name, flags, command)
        case ["cp", "-", target]:
            name, path = target.split(":")
            return _execute(containers / name, {}, ["tar", "-xf", "-", "-C", path])
        case ["cp", source, "-"]:
            name, path = source.split(":")
            return _execute(containers / name, {}, ["tar", "-cf", "-", "-C", *os.path.split(path)])
        case ["inspect", "--format", "{{.State.Running}}", name]:
            print(str(_is_running(containers / name)).lower())
        case ["rm", "--force", "--volumes", name]:
            _remove(containers / name)
        case ["compose", *rest]:
            flags, (action, *_) = _flags(rest)
            _compose(folder, flags, action)
        case _:
            sys.exit(f"The stand-in does not know {words}")
    return 0


if __name__ == "__main__":
    sys.exit(_answer(Path(sys.argv[1]), sys.argv[2:]))
