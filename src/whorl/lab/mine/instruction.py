"""A mined task's instruction: what is wanted, and the names and texts that its hidden tests need."""

import re

from whorl.core.text import clip, listed
from whorl.lab.mine import documents, interface
from whorl.lab.mine.leaks import Leaks, without_diffs
from whorl.lab.mine.patches import Patch

_CLOSES = "fix(e[sd])?|close[sd]?|resolve[sd]?"
_POINTS_ELSEWHERE = (
    # Trailers, and what leads to the answer in the project's history or on its site.
    r"(?im)^([\w-]+-(by|id|to|on)|cc|see-also|refs?): .*$",
    r"(?im)^\(cherry picked from commit \w+\)$|^This reverts commit \w+.*$|^-{3,}$",
    r"(?i)(\b(see|from|in|at) +)?<?https?://\S+/(pull|issues?|commits?|merge_requests)/\S*",
    rf"(?i)(\b({_CLOSES}|issue|refs?|see|in|from|pr):? *)*(\w+/\w+)?(#|\bgh-)\d+\b[:,.]?",
    rf"(?im)^({_CLOSES}):? *\.?$",
    r"(?i)\bissue \d+:",
    r"(\b(in |from )?(commit )?)\b(?=[0-9a-f]*[a-f])(?=[0-9a-f]*\d)[0-9a-f]{7,40}\b",
    r"(?<=\s)\(\s*\)",
)
_EMPTY_WORDS = re.compile(
    r"(a|an|the|and|of|to|for|in|on|from|with|some|more|minor|small|few|other|misc|wip|it|up|this|that|is|are"
    r"|fix(e[sd])?|bug(fix)?|add(ed)?|update[sd]?|change[sd]?|tweak|clean(up)?|refactor(ing)?|improve(ment)?"
    r"|test|typo|doc|code|style|lint|review|comment|feedback|suggestion|apply|address|release|version|bump"
    r"|prepare|merg(e|ing)|pr|feat|chore|v?\d+)s?"
)
_PARAGRAPH = re.compile(r"(?ms)^```.*?^```|^[ \t]*\S.*?(?=\n[ \t]*\n|\n```|\s*\Z)")
_OF_TESTS = re.compile(r"\btest_\w|(?i:^\W*(add|updat)\w* .*\btests?\b)")
_UPKEEP = re.compile(
    r"(?i)^\W*(refactor|perf|test|chore|ci|build|style|doc|sync|simplify|optimi[sz]e|add (\w+ )?test)s?\b"
    r"|\b(performance|implementation|benchmark|pre-commit)\b"
)
"""A subject that promises no change in behaviour, so it does not say why tests fail before the commit."""
_BEHAVIOUR = re.compile(r"(?i)\b(fix|bug|support|rais|handl|allow|return)")
_LONGEST_MESSAGE = 3000
_LONGEST_PROSE = 900
_MOST_TEXTS = 20
_MOST_TESTS = 10


def wish(message: str, leaks: Leaks) -> str:
    """Return what a commit's message asks for, without how it was done and what points to the answer."""
    text = without_diffs(message.replace("\r\n", "\n"))
    for pattern in _POINTS_ELSEWHERE:
        text = re.sub(pattern, "", text)
    subject, _, body = text.partition("\n")
    paragraphs = [leaks.removed_from(subject), *(_what_for(each, leaks) for each in _PARAGRAPH.findall(body))]
    text = re.sub(r"(?m)^```\w*\n\s*```$|[ \t]+$", "", "\n\n".join(paragraphs))
    return clip(re.sub(r"\n{3,}", "\n\n", text).strip(), _LONGEST_MESSAGE)


def _what_for(paragraph: str, leaks: Leaks) -> str:
    """Return the sentences of a paragraph that tell neither of the code nor of its tests. Examples stay."""
    if paragraph.startswith(("```", "    ", "\t")):
        return leaks.removed_from(paragraph)
    sentences = re.split(r"(?<=[.!?]\s)(?=\S)|(?<=\n)(?=[-*] )", paragraph)
    return "".join(each for each in sentences if not (leaks.tells_how(each) or _OF_TESTS.search(each)))


def says_enough(wanted: str, patch: Patch) -> bool:
    """Tell whether an agent could know what to do: there are new names, or the text is about behaviour."""
    if any(name.is_new or name.prose for name in interface.names(patch)):
        return True
    if _UPKEEP.search(wanted.partition("\n")[0]) and not _BEHAVIOUR.search(wanted):
        return False
    words = re.findall(r"\w+", re.sub(r"from @\w+$", "", wanted.lower()))
    telling = {word for word in words if not _EMPTY_WORDS.fullmatch(word)}
    code = set(re.findall(r"\w+", "\n".join(edit.new for edit in patch.code_edits).lower()))
    return len(telling) > 1 or bool(telling & code)


def compose(wanted: str, patch: Patch, leaks: Leaks, tests: list[str], command: str) -> str:
    """Return the whole instruction. `tests` fail at the start, and `command` runs the visible tests."""
    parts = ["Make this change to the project:", re.sub(r"(?m)^", "> ", wanted).replace("> \n", ">\n")]
    parts = parts if wanted else ["Make the change to the project that is described below."]
    if names := interface.names(patch):
        parts += ["The tests rely on these:", "\n".join(_item(name, leaks) for name in names)]
    manual = [each for each in documents.new_sentences(patch.manual_edits) if not leaks.found_in(each)]
    if manual:
        parts += ["The manual will say this:", f"> {clip(' '.join(manual), _LONGEST_MESSAGE)}"]
    if texts := interface.texts(patch)[:_MOST_TEXTS]:
        shown = ", ".join(f"`{clip(text, 200)!r}`" for text in texts)
        parts.append(f"The tests also rely on these exact texts or patterns: {shown}.")
    topics = list(dict.fromkeys(filter(None, map(_topic, tests))))
    about = f" They are about: {listed(topics[:_MOST_TESTS], len(topics))}." if topics else ""
    if errors := interface.errors(patch):
        about += f" Some expect {' or '.join(f'`{error}`' for error in errors)}."
    parts.append(f"Hidden tests will check your work.{about} What works now must go on working.")
    parts.append(f"This runs the project's present tests from its top folder:\n\n    {command}")
    return "\n\n".join(parts) + "\n"


def _item(name: interface.Name, leaks: Leaks) -> str:
    prose = " ".join(sentence for sentence in name.prose if not leaks.found_in(sentence))
    if name.spelling.startswith("."):
        return f"- A new attribute or method, `{name.spelling[1:]}`."
    kind = "new" if name.is_new else "changed"
    return f"- `{name.spelling}` ({kind}, in `{name.file}`). {clip(prose, _LONGEST_PROSE)}".rstrip()


def _topic(test: str) -> str:
    """Return what a test's name says, in words."""
    steps = test.partition("::")[2].split("::") if "::" in test else re.split(r"[. ]", test)[-2:]
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|_", " ", " ".join(steps)).lower()
    return " ".join(dict.fromkeys(word for word in spaced.split() if word not in ("test", "tests", "case")))
