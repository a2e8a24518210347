"""Matching the text that a model wrote to a file's: masked secrets, and near misses."""

import difflib

from whorl.core.errors import WhorlError
from whorl.core.secrets.marker import MARKER
from whorl.features.tools.in_kernel.files.answers import shortened
from whorl.features.tools.in_kernel.files.contents import EditError
from whorl.kernel.inside.link import link
from whorl.safety.masking.stubs import marker_meanings, real_edit


def real_replacement(text: str, old: str, new: str) -> tuple[str, str]:
    """Return a replacement in `text` with the text's own secrets in the place of the markers."""
    if MARKER not in old + new:
        return old, new
    try:
        real_old, real_new = link.call(real_edit(text, old, new)).result()
    except WhorlError as error:
        raise EditError(str(error)) from None
    return real_old, real_new


def real_rewrite(text: str, rewritten: str) -> str:
    """Return a new version of `text` with the text's own secrets in the place of the markers."""
    meanings = link.call(marker_meanings(text, rewritten)).result() if MARKER in rewritten else None
    if meanings is None:
        return rewritten
    if None in meanings:
        raise EditError("That would put the marker where the file holds a secret. Use edit().")
    first, *rest = rewritten.split(MARKER)
    return first + "".join(f"{meaning}{piece}" for meaning, piece in zip(meanings, rest, strict=True))


def near_misses(text: str, old: str) -> str:
    """Return the parts of the text that are most like `old`, for an error."""
    lines = text.split("\n")
    wanted = old.strip("\n").split("\n")
    bare = [line.strip() for line in lines]
    offset, longest = max(enumerate(line.strip() for line in wanted), key=lambda pair: len(pair[1]))
    close = set(difflib.get_close_matches(longest[:500], set(bare[:50_000]), n=5, cutoff=0.6))
    starts = [max(0, at - offset) for at, line in enumerate(bare) if line in close or longest in line][:50]

    def likeness(start: int) -> float:
        window = "\n".join(lines[start : start + len(wanted)])
        return difflib.SequenceMatcher(None, window[:2000], old[:2000]).ratio()

    shown = []
    for start in sorted(dict.fromkeys(starts), key=likeness, reverse=True)[:3]:
        window = lines[start : start + len(wanted)]
        remark = " (only whitespace differs)" if " ".join(window).split() == old.split() else ""
        rows = (f"{number}\t{shortened(line, 200)}" for number, line in enumerate(window[:30], start + 1))
        shown.append(f"\nClose, at line {start + 1}{remark}:\n" + "\n".join(rows))
    return "".join(shown) or " Nothing is close to it: read the file again."
