"""The kind `qa`: a plain file of questions and answers."""

from whorl.lab.tasks.answers.loading import Options, load

__all__ = ["Options", "load"]
