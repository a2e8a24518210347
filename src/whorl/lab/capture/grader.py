"""A captured task's grader: it puts the protected files back, and runs the gates. All of this blocks."""

import glob
import os
import shlex
import tarfile
from collections.abc import Iterable
from pathlib import Path

from whorl.core.secrets.marker import MARKER
from whorl.core.text import encoding_of
from whorl.lab.capture.draft import Draft
from whorl.lab.capture.runs import Unfit
from whorl.lab.capture.secrets import files_in, rewrite

_ROOT = "{project}"
_SCRIPT = """\
#!/usr/bin/env bash
# The score is 1 if every gate passes. {project} stands for the workspace.
%(terms)s

root=$PWD reward=$REWARD_FILE tests=$TESTS
unset REWARD_FILE TESTS
trap 'echo $(($? == 0)) > "$reward"' EXIT
set -e

(
    shopt -s nullglob dotglob
    shopt -s globstar || true
    cd "./$folder"
    IFS=
    for pattern in "${patterns[@]}"; do rm -rf -- $pattern; done
)
rm -rf -- "${protected[@]}"
tar -xof "$tests/protected.tar"
for name in "${naming_the_project[@]}"; do
    text=$(cat -- "$name")
    chmod u+w "./$name"
    printf '%%s\\n' "${text//"{project}"/$root}" > "$name"
done

for each in "${programs[@]}"; do PATH=$root/$each:$PATH; done
for each in "${packages[@]}"; do export PYTHONPATH=$root/$each${PYTHONPATH:+:$PYTHONPATH}; done
cd "./$folder"
for gate in "${gates[@]}"; do
    bash -c "${gate//"{project}"/$root}" </dev/null
done
"""


def write(draft: Draft) -> None:
    """Write the task's tests folder."""
    if any(MARKER in draft.secrets.mask_strictly(gate, is_code=True) for gate in draft.run.gates):
        raise Unfit("a gate's command holds a key. Have it read the key from a variable")
    tests = draft.folder / "tests"
    tests.mkdir()
    naming = {}  # the texts of the protected files that name the project's path
    for path in files_in(*(draft.workspace / name for name in draft.protected)):
        data = path.read_bytes()
        text = os.fsdecode(data)
        if encoding_of(data) and draft.rerooted(text) != text:
            naming[path] = text
    protected = [*draft.protected, *draft.borrowed]
    for path, text in naming.items():
        rewrite(path, os.fsencode(draft.rerooted(text, _ROOT)))
    # An archive, since the lab rewrites the scripts and follows the links that it finds in tests/.
    with tarfile.open(tests / "protected.tar", "w") as archive:
        for name in protected:
            if os.path.lexists(draft.workspace / name):
                archive.add(draft.workspace / name, name, filter=_ownerless)
    for path, text in naming.items():
        rewrite(path, os.fsencode(draft.rerooted(text)))
    lists: dict[str, Iterable[object]] = {
        "gates": [draft.rerooted(gate, _ROOT) for gate in draft.run.gates],
        "protected": protected,
        "patterns": [pattern for pattern in draft.run.started.protect if _is_a_local_pattern(pattern)],
        "naming_the_project": [path.relative_to(draft.workspace) for path in naming],
        "programs": [*draft.within(os.environ.get("PATH", "").split(os.pathsep)), *draft.programs][::-1],
        "packages": draft.editable,
    }
    terms = [f"{name}=({shlex.join(map(str, values))})" for name, values in lists.items()]
    terms.append(f"folder={shlex.quote(str(draft.inside))}")
    (tests / "test.sh").write_bytes(os.fsencode(_SCRIPT % {"terms": "\n".join(terms)}))


def _ownerless(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member


def _is_a_local_pattern(pattern: str) -> bool:
    """Tell whether a protected path is a glob in the project, whose new matches must not count."""
    return glob.has_magic(pattern) and not pattern.startswith(("/", "~")) and ".." not in Path(pattern).parts
