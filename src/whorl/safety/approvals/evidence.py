"""Telling a refusal that has stopped the work from one that a program met in passing, such as telemetry."""

import os
import re
from dataclasses import dataclass

from whorl.safety.sandbox.refusals import Refusal

_ERROR = re.compile(
    r"error|fail|fatal|refused|denied|forbidden|unreachable|resolve|resolution|not known|not permitted"
    r"|read-only|no such file|busy|unable|cannot|could ?n[o']t|\b40[13]\b|\bE[A-Z_]{4,}\b",
    re.IGNORECASE,
)
_NO_CONNECTION = re.compile(
    r"tunnel.*403|403.*(?:tunnel|proxy)|HTTP Error 403|returned error: 403|ProxyError"
    r"|unreachable|ENETUNREACH|ENOTFOUND|EAI_AGAIN"
    r"|could not resolve|name resolution|service not known|no such host|dns error",
    re.IGNORECASE,
)
_HARMLESS = re.compile(r"warn(?:ing)?\b|\b(?:ignoring|ignored|skipping|continuing)\b", re.IGNORECASE)
_LONGEST_LINE = 1000


@dataclass
class Suspect:
    """A refusal, and the signs that it stopped a cell's work."""

    refusal: Refusal
    call: str
    """The id of the cell's call."""
    is_named_in_code: bool
    is_shown_as_error: bool

    def has_stopped_work(self, has_failed: bool) -> bool:
        """Any two of the three signs decide it. `has_failed` is whether the cell or a command of it did."""
        return self.is_named_in_code + self.is_shown_as_error + has_failed >= 2


def suspects(call: str, code: str, output: str, new: list[Refusal], earlier: list[Refusal]) -> list[Suspect]:
    """Weigh a cell's own refusals, and `earlier` ones of hosts, which a job's output may show only now."""
    lines = [line[:_LONGEST_LINE] for line in output.splitlines()]
    errors = "\n".join(line for line in lines if _ERROR.search(line) and not _HARMLESS.search(line))
    found = [
        Suspect(refusal, call, _is_named(refusal, code), _is_shown(refusal, output, errors))
        for refusal in new
    ]
    found += [Suspect(refusal, call, False, True) for refusal in earlier if _is_named(refusal, errors)]
    hosts = [suspect for suspect in found if suspect.refusal.right == "host"]
    if _NO_CONNECTION.search(errors) and not any(suspect.is_shown_as_error for suspect in hosts):
        named = [suspect for suspect in hosts if suspect.is_named_in_code]
        for suspect in named or hosts:  # the error does not say which host it is about
            suspect.is_shown_as_error = True
    return found


def _is_named(refusal: Refusal, text: str) -> bool:
    name = re.escape(os.path.basename(refusal.target))
    return re.search(rf"(?<![\w.-]){name}(?![\w-]|\.\w)", text, re.IGNORECASE) is not None


def _is_shown(refusal: Refusal, output: str, errors: str) -> bool:
    if refusal.right == "host":
        return _is_named(refusal, errors)
    # Other refusals are recognised by their errors, so only a mere warning speaks against one.
    mentions = [line for line in output.splitlines() if _is_named(refusal, line)]
    return not (mentions and all(map(_HARMLESS.search, mentions)))
