"""Whorl as an agent of Harbor, which runs Terminal-Bench: `--agent whorl.lab.harbor:Whorl`."""

from whorl.lab.harbor.agent import Whorl

__all__ = ["Whorl"]
