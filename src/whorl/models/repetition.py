"""Noticing that a stream has degenerated into one word or phrase, over and over."""

import re

_STEP = 256
_LONGEST_PHRASE = 1024
_WORD_REPEATS = 1500
# Rules, padding and arrays of zeros are legitimate at lengths where a word is not.
_ANY_SPAN = 32_768
# The x of 0x00 does not make a word.
_LETTER = re.compile(r"(?<!\d)[^\W\d_]")


class RepetitionDetector:
    """Watches one block of a reply. It checks once in `_STEP` characters, so most deltas cost little."""

    def __init__(self) -> None:
        self._tail = ""
        self._unchecked = ""

    def feed(self, text: str) -> str | None:
        """Take more text, and return the phrase that repeats, once there is one."""
        self._unchecked += text
        if len(self._unchecked) < _STEP:
            return None
        unseen, self._unchecked = self._unchecked, ""
        for start in range(0, len(unseen), _STEP):
            self._tail = self._tail[-_ANY_SPAN:] + unseen[start : start + _STEP]
            if phrase := _looping(self._tail):
                return phrase
        return None


def _looping(tail: str) -> str | None:
    earlier = tail.rfind(tail[-_LONGEST_PHRASE:], -2 * _LONGEST_PHRASE, -1)
    if earlier < 0:
        return None
    period = len(tail) - _LONGEST_PHRASE - earlier
    phrase = tail[-period:]
    is_word = _LETTER.search(phrase * 2, period) and len(phrase.encode()) > 1
    span = min(_ANY_SPAN, period * _WORD_REPEATS) if is_word else _ANY_SPAN
    return phrase if len(tail) >= span and tail[-span:-period] == tail[period - span :] else None
