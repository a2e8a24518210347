"""What a commit adds to a project's manual. That tells how its change behaves, and not how it is written."""

import re

from whorl.lab.mine.patches import Edit

_CODE_BLOCK = re.compile(r"(?ms)^\s*(```|~~~).*?^\s*\1")
_NOT_PROSE = re.compile(r"\A\s*([-*+#|<>\[]|\.\. |\d+\.|(def|class|for|with) )| = |  # ")
"""Lists are among these, so that a changelog is left out even if it is a section of another file."""
_FEWEST_WORDS = 5
_LONGEST_LEAD_IN = 30


def new_sentences(edits: list[Edit]) -> list[str]:
    """Return the sentences of prose that the documents did not have before."""
    old = {sentence for edit in edits for sentence in _sentences(edit.old)}
    new = (sentence for edit in edits for sentence in _sentences(edit.new))
    return [sentence for sentence in dict.fromkeys(new) if sentence not in old]


def sentences_of(paragraph: str) -> list[str]:
    """Return a paragraph's sentences, without a short one that only announces an example."""
    found = re.split(r"(?<=\.)(?<!\.\w\.) (?=[A-Z*:`])", " ".join(paragraph.split()))
    kept = (each for each in found if not each.endswith(":") or len(each) > _LONGEST_LEAD_IN)
    return [f"{each.rstrip(':.')}." for each in kept]


def _sentences(text: str) -> list[str]:
    paragraphs = (each.rstrip() for each in re.split(r"\n\s*\n", _CODE_BLOCK.sub("", text)))
    prose = (each for each in paragraphs if each.endswith((".", ":")) and not _NOT_PROSE.search(each))
    return [
        each for paragraph in prose for each in sentences_of(paragraph) if len(each.split()) >= _FEWEST_WORDS
    ]
