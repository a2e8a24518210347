"""Filling a template's placeholders with the words that the user typed after its command."""

import re

_WORD = r""""([^"]*)"(?!\S)|'([^']*)'(?!\S)|(\S+)"""
_PLACEHOLDER = r"""(?x)
    (?P<escape>\\)? \$ (?:
        ARGUMENTS\[ (?P<index>[0-9]) \]
      | (?P<bare> ARGUMENTS\b | @ | [0-9](?![.,]?\d) )
      | \{ @: (?P<start>[1-9]) (?: :(?P<length>[1-9]) )? \}
      | \{ (?P<braced> ARGUMENTS | @ | [0-9] ) (?: :-(?P<default>[^{}\n]*) )? \}
    )"""
_AWK_PROGRAM = r"(?<=awk )(?:-F ?\S+ )?'[^'\n]*'"
"""Its `$1` is a column."""
_CODE_BLOCK = r"(?s)```.*?```"


def fill(template: str, typed: str, may_count_from_zero: bool = False) -> str:
    """Return a template with the user's words in it. If it has no place for some, they all follow it.

    With `may_count_from_zero`, a template whose prose has `$0` means the first word by it.
    """
    template = re.sub(_AWK_PROGRAM, _with_columns_escaped, template)
    words = ["".join(parts) for parts in re.findall(_WORD, typed)]
    first = 0 if may_count_from_zero and 0 in _numbers(re.sub(_CODE_BLOCK, "", template)) else 1
    # With neither `$1` nor `$2`, a `$5` is a price.
    has_numbered_words = any(first <= number <= 2 for number in _numbers(template))
    unused = set(range(len(words)))

    def take(start: int, stop: int) -> str:
        unused.difference_update(range(start, stop))
        return " ".join(words[start:stop])

    def replace(match: re.Match[str]) -> str:
        name = match["bare"] or match["braced"]
        if match["escape"]:
            return match[0][1:]
        if match["index"]:
            return take(int(match["index"]), int(match["index"]) + 1)
        if match["start"]:
            start = int(match["start"]) - 1
            return take(start, start + int(match["length"] or len(words)))
        if not name.isdigit():
            unused.clear()
            is_shell_text = name == "@" and template.endswith('"', 0, match.start())
            return typed or match["default"] or (match[0] if is_shell_text else "")
        place = int(name) - first
        if 0 <= place < len(words) and (has_numbered_words or match["braced"]):
            return take(place, place + 1)
        return match[0] if match["default"] is None else match["default"]

    text = re.sub(_PLACEHOLDER, replace, template)
    return (f"{text}\n\n{typed}" if unused else text).strip()


def _with_columns_escaped(program: re.Match[str]) -> str:
    return re.sub(r"(?<!\\)\$[0-9](?![.,]?\d)", r"\\\g<0>", program[0])


def _numbers(text: str) -> set[int]:
    """Return the N of each `$N` in a text."""
    found = (match for match in re.finditer(_PLACEHOLDER, text) if not match["escape"])
    names = (match["bare"] or match["braced"] or "" for match in found)
    return {int(name) for name in names if name.isdigit()}
