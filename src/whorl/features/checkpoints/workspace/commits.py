"""Writing a commit with no parent through `git fast-import`. The same content gives the same commit."""

from collections.abc import Iterable

from whorl.features.checkpoints.workspace.git import StoreGit
from whorl.features.checkpoints.workspace.snapshot import Item


def write(git: StoreGit, blobs: Iterable[bytes], edits: Iterable[bytes]) -> tuple[str, bytes]:
    """Store the blobs, and only then read `edits`, which build the tree. Return the commit and its tree."""
    with git.start("fast-import", "--quiet", "--done", "--depth=0") as (stdin, stdout):
        for data in blobs:
            stdin.writelines((b"blob\ndata %d\n" % len(data), data, b"\n"))
        stdin.write(b"commit refs/new\nmark :1\ncommitter Whorl <> 0 +0000\ndata 0\n")
        stdin.writelines(edits)
        # The reset leaves git no ref to write, and so no lock file to leave behind.
        stdin.write(b'\nget-mark :1\nls :1 ""\nreset refs/new\n\ndone\n')
        stdin.flush()
        words = stdout.read().split()
        if len(words) < 4:
            raise EOFError
    commit, _, _, tree, *_ = words
    return commit.decode(), tree


def start_from(tree: bytes) -> bytes:
    return b'M 040000 %b ""\n' % tree


def add(path: bytes, item: Item) -> bytes:
    return b"M %o %b %b\n" % (item.git_mode, item.blob, _quoted(path))


def add_content(name: bytes, content: bytes) -> bytes:
    return b"M 100644 inline %b\ndata %d\n%b\n" % (name, len(content), content)


def delete(path: bytes) -> bytes:
    return b"D %b\n" % _quoted(path)


def _quoted(path: bytes) -> bytes:
    return b'"%b"' % path.replace(b"\\", b"\\\\").replace(b'"', b'\\"').replace(b"\n", b"\\n")
