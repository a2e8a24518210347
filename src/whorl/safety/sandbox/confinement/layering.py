"""A process that shows a layered copy at its project's path, in a mount namespace that others can join.

All the programs of a copy must share one mount, since two would not see each other's changes.
"""

import os
import sys

from whorl.kernel.supervision.libc import call
from whorl.safety.sandbox.confinement import mount_api, mounts

_LAYERS = "lowerdir=../base,upperdir=files,workdir=work,userxattr"


def main() -> None:
    """In a copy's folder, mount the copy and keep it until the input ends.

    The arguments are the project's path, and then the folders in it that stay as they are.
    """
    project, *shared = sys.argv[1:]
    try:
        mounts.enter_namespaces(network=True)
        trees = {path: mount_api.clone(path) for path in shared}
        call("mount", "whorl-copy", project, "overlay", 0, _LAYERS)
        for path, tree in trees.items():
            mount_api.attach(tree, path)
    except OSError as error:
        sys.exit(str(error))
    os.write(1, b"\n")
    # It keeps its capabilities meanwhile, which stops cells from reaching files through its /proc folder.
    os.read(0, 1)
