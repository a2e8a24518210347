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
    if any(MARKER in draft.secrets.mask_strictly(each, is_code=True) for each in draft.run.gates):
        raise Unfit("a gate's command holds a key. Have it read the key from a variable")
    (tests := draft.folder / "tests").mkdir()
    naming = {
        path: text
        for each in draft.protected
        for path in files_in(draft.workspace / each)
        if encoding_of(data := path.read_bytes()) and draft.rerooted(text := os.fsdecode(data)) != text
    }
    protected = [*draft.protected, *draft.borrowed]
    for path, text in naming.items():
        rewrite(path, os.fsencode(draft.rerooted(text, _ROOT)))
    # An archive, since the lab rewrites the scripts and follows the links that it finds in tests/.
    with tarfile.open(tests / "protected.tar", "w") as archive:
        for each in protected:
            if os.path.lexists(draft.workspace / each):
                archive.add(draft.workspace / each, each, filter=_ownerless)
    for path, text in naming.items():
        rewrite(path, os.fsencode(draft.rerooted(text)))
    lists: dict[str, Iterable[object]] = {
        "gates": [draft.rerooted(each, _ROOT) for each in draft.run.gates],
        "protected": protected,
        "patterns": [each for each in draft.run.started.protect if _is_a_local_pattern(each)],
        "naming_the_project": [each.relative_to(draft.workspace) for each in naming],
        "programs": [*draft.within(os.environ.get("PATH", "").split(os.pathsep)), *draft.programs][::-1],
        "packages": draft.editable,
    }
    terms = [f"{name}=({shlex.join(map(str, values))})" for name, values in lists.items()]
    terms.append(f"folder={shlex.quote(str(draft.inside))}")
    (tests / "test.sh").write_bytes(os.fsencode(_SCRIPT % {"terms": "\n".join(terms)}))


def _ownerless(member: tarfile.TarInfo) -> tarfile.TarInfo:
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def _is_a_local_pattern(pattern: str) -> bool:
    """A file that is added and matches it, such as a conftest.py, must not count."""
    return glob.has_magic(pattern) and not pattern.startswith(("/", "~")) and ".." not in Path(pattern).parts
