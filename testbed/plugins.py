"""Offering features as plugins, without installing a package."""

from pathlib import Path

from whorl.server.host.plugins import GROUP


def offer(folder: Path, **targets: str) -> Path:
    """Return `folder`, in which Whorl finds these plugins once it is on the path. Each is `module:Class`."""
    info = folder / "offered-0.dist-info"
    info.mkdir(parents=True, exist_ok=True)
    (info / "METADATA").write_text("Name: offered\nVersion: 0\n")
    points = "".join(f"{name} = {target}\n" for name, target in targets.items())
    (info / "entry_points.txt").write_text(f"[{GROUP}]\n{points}")
    return folder
