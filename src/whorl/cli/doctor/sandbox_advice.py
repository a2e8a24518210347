"""Why a Linux system gives only part of the sandbox, and the command that gives the rest."""

import os
import re
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from whorl.safety.sandbox.confinement.abilities import Abilities

_RESTRICTION = "proc/sys/kernel/apparmor_restrict_unprivileged_userns"
_SWITCHES = {"user.max_user_namespaces": 15000, "kernel.unprivileged_userns_clone": 1}
_RESTART = "Then run `whorl shutdown`, so that the next daemon has it."


class Advice(Struct, frozen=True):
    cause: str
    command: str = ""
    """Empty if no command would help."""


def advise(offered: Abilities, env: Mapping[str, str], root: Path = Path("/")) -> Advice:
    """Return advice on the most important thing that is missing. The system's files are under `root`."""
    is_filtered = "Seccomp:\t2" in _read(root / "proc/self/status")
    engine = _container_engine(env, root)
    if not offered.namespaces:
        for name, value in _SWITCHES.items():
            if _read(root / "proc/sys" / name.replace(".", "/")) == "0":
                return _switch_on(name, value, engine)
        found = _for_container(engine, is_filtered, root) if engine else None
        if found:
            return found
        if is_filtered:
            return Advice("The program that started Whorl filters its system calls. Start it from a shell.")
        if _read(root / _RESTRICTION) == "1":
            return _for_interpreter()
        return Advice("User namespaces fail here for no known reason. They need Linux 5.12, and no chroot.")
    if not offered.supervision:
        return Advice("Supervision needs Linux 5.19 on x86-64 or ARM64, and no other supervisor above Whorl.")
    if engine and is_filtered and not offered.landlock:
        return Advice(
            "The container's filter may refuse Landlock.", _run_command(engine, ["seccomp=unconfined"])
        )
    return Advice("Landlock 2 needs Linux 5.19, with `landlock` in the `lsm=` list that it boots with.")


def _container_engine(env: Mapping[str, str], root: Path) -> str | None:
    if env.get("container") == "podman" or (root / "run/.containerenv").exists():
        return "podman"
    if env.get("container") == "docker" or (root / ".dockerenv").exists():
        return "docker"
    return None


def _switch_on(name: str, value: int, engine: str | None) -> Advice:
    where = "Run this on the container's host." if engine else _RESTART
    file = "/etc/sysctl.d/60-whorl.conf"
    command = f"echo {name}={value} | sudo tee -a {file} && sudo sysctl -p {file}"
    return Advice(f"{name} is 0, which turns user namespaces off. {where}", command)


def _for_container(engine: str, is_filtered: bool, root: Path) -> Advice | None:
    """Advise the options that lift the restrictions that this container is seen to have."""
    label = _read(root / "proc/self/attr/current")
    options = ["seccomp=unconfined"] if is_filtered else []
    preparation = ""
    if _read(root / _RESTRICTION) == "1":  # under which `apparmor=unconfined` gives no namespace either
        preparation = f"{_load_profile('whorl-container')} && "
        options.append("apparmor=whorl-container")
    elif label.endswith("(enforce)"):
        options.append("apparmor=unconfined")
    elif ":container_t:" in label:
        options.append("label=disable")
    if not options:
        return None
    cause = (
        "The container forbids user namespaces. Start it on its host with these options besides your own. "
        "They loosen the container's own confinement."
    )
    return Advice(cause, preparation + _run_command(engine, options))


def _for_interpreter() -> Advice:
    """Advise an AppArmor profile for Python, by its real path, which is how AppArmor knows it."""
    interpreter = os.path.realpath(sys.executable)
    cause = (
        f"AppArmor restricts user namespaces. This command allows them to {interpreter} and what it starts, "
        f"and to no other program. {_RESTART}"
    )
    literal = re.sub(r'[][\\*?{}^"@]', lambda special: f"\\x{ord(special[0]):02x}", interpreter)
    return Advice(cause, _load_profile("whorl", f' "{literal}"'))


def _load_profile(name: str, attachment: str = "") -> str:
    """Return the command that installs an AppArmor profile which only allows user namespaces."""
    text = f"abi <abi/4.0>, profile {name}{attachment} flags=(unconfined) {{ userns, }}"
    file = f"/etc/apparmor.d/{name}"
    return f"printf '%s\\n' {shlex.quote(text)} | sudo tee {file} && sudo apparmor_parser -r {file}"


def _run_command(engine: str, options: list[str]) -> str:
    return " ".join([engine, "run", *(f"--security-opt {option}" for option in options), "IMAGE"])


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip("\0\n ")
    except OSError:
        return ""
