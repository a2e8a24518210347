"""Reading the number in an answer, as people and models write it."""

import re
import unicodedata
from fractions import Fraction

_LONGEST_TEXT = 4000
"""Characters. Python refuses to read a number with many more digits."""
_PLAIN_MARKS = str.maketrans("\u2212\u2013\uff0e\u2044", "--./")
_RAISED = "\u207b\u2070\xb9\xb2\xb3\u2074\u2075\u2076\u2077\u2078\u2079"
_SCALES = {"hundred": 2, "thousand": 3, "million": 6, "billion": 9, "trillion": 12}
_SPELLINGS = (
    (r"\\(?=\$)|\\!|(?<!\w)_+|_+(?!\w)", ""),  # TeX's marks and Markdown's
    (r"\\[,; ]|~", " "),
    (r"\\(?:text|mathrm|textbf|mathbf)\{([^{}]*)\}", r"\1"),
    (r"\\[dt]?frac\{-([\d.]+)\}\{([\d.]+)\}", r"-\1/\2"),
    (r"(?<=\d)(?=\\[dt]?frac)", " "),
    (r"\\[dt]?frac\{([\d.]+)\}\{([\d.]+)\}", r"\1/\2"),
    (r"(?<=\d)(?:[ \xa0\u202f'_]|\{,\})(?=\d{3}(?!\d))", ""),  # between thousands
    (r"\^[{(](-?\d+)[})]", r"^\1"),
    (r"(?<=\d)\*\*(?=-?\d)", "^"),
    (r"(?<=[^\W\d])\^-?\d+|\^\{?\\circ\}?", ""),  # the power of a unit, and degrees
    (r"(?<=\d) *(?:[x*\xd7\xb7]|\\times|\\cdot) *10\^(?=-?\d{1,3}(?![\d.]\d))", "e"),
)
"""Patterns, each with the plainer text that takes its place."""
_DIGITS = r"(?:[1-9]\d{0,2}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+"
_NUMBER = re.compile(
    r"(?<![\w.])(?P<sign>-?)[$\u20ac\xa3]?(?:(?P<whole>\d+) (?=\d+/\d))?"
    rf"(?P<digits>{_DIGITS})(?P<tens>[eE][-+]?\d{{1,3}}(?!\d))?(?:\^(?P<power>-?\d{{1,2}})(?!\.?\d))?"
    rf"(?: ?/ ?(?P<divisor>{_DIGITS}))?(?: +(?P<scale>{'|'.join(_SCALES)})\b)?",
    re.IGNORECASE,
)
_FORMULA = re.compile(r"[\^\u221a\u03c0]|(?<![a-z])(?:pi|sqrt|[dt]?frac|log|ln|exp|sin|cos|tan)(?![a-z])")


def only_number(text: str, decimal: str = ".") -> Fraction | None:
    """Return the number in a text, or None if it has none, several that differ, or a formula."""
    if len(text) > _LONGEST_TEXT:
        return None
    text = _plain(text.translate(str.maketrans(",.", ".,")) if decimal == "," else text)
    if _FORMULA.search(_NUMBER.sub(" ", text)):
        return None
    try:
        numbers = set(map(_value, _NUMBER.finditer(text)))
    except ZeroDivisionError:
        return None
    return numbers.pop() if len(numbers) == 1 else None


def _plain(text: str) -> str:
    """Return a text with its powers, fractions and thousands each written in one way."""
    text = re.sub(f"[{_RAISED}]+", r"^\g<0>", text)
    text = re.sub(r"(?<=\d)(?=[\xbc-\xbe\u2150-\u215e])", " ", text)  # before a sign such as one half
    text = unicodedata.normalize("NFKC", text).translate(_PLAIN_MARKS)
    for pattern, plainer in _SPELLINGS:
        text = re.sub(pattern, plainer, text)
    return text


def _value(found: re.Match[str]) -> Fraction:
    value = Fraction(found["digits"].replace(",", "") + (found["tens"] or "")) ** int(found["power"] or 1)
    value = int(found["whole"] or 0) + value / Fraction((found["divisor"] or "1").replace(",", ""))
    value *= Fraction(10) ** _SCALES.get((found["scale"] or "").lower(), 0)
    return -value if found["sign"] else value
