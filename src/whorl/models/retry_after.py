"""Reading how long a provider wants us to wait, in any of the ways that providers say it."""

import contextlib
import math
import re
import time
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

_LONGEST_WAIT = 366 * 86_400.0
_EARLIEST_UNIX_TIME = 1e9
_UNITS = {"ms": 0.001, "mil": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "hou": 3600}
_UNITS |= {"d": 86_400, "day": 86_400}
_SPAN = r"(\d+(?:\.\d+)?) ?(ms|(?:millisecond|second|sec|minute|min|hour|day)s?|[smhd])(?![a-z])"
_IN_WORDS = rf'(?:retryDelay"\s*:\s*"|(?:try again|retry|resets?) (?:in|after) )((?:{_SPAN} ?)+)'
_IN_FIELDS = r'"(?:resets_in_seconds|resets_at|retry_after|x-ratelimit-reset)"\s*:\s*"?([\d.]+)'
_AT_TIME = r"resets? (?:at|on) (\d{4}-\d\d-\d\d[ T]\d\d:\d\d(?::\d\d(?:\.\d+)?)?)(Z|[+-]\d\d:?\d\d)?"
_ZAI_CODE = r'"code"\s*:\s*"?13\d\d\b'


def retry_after(headers: Mapping[str, str], body: str, throttled: bool) -> float | None:
    """Return the seconds to wait, if the provider says. The names of `headers` must be in lower case."""
    # Dates are measured against the server's own clock, since ours may be off.
    now = _moment(headers.get("date", "")) or time.time()
    waits = (wait for wait in _waits(headers, body, throttled, now) if wait is not None)
    return next((min(max(0.0, wait), _LONGEST_WAIT) for wait in waits if math.isfinite(wait)), None)


def _waits(headers: Mapping[str, str], body: str, throttled: bool, now: float) -> Iterator[float | None]:
    """Yield each wait that the response gives, the most explicit first."""
    with contextlib.suppress(KeyError, ValueError):
        yield float(headers["retry-after-ms"]) / 1000
    yield _seconds(headers.get("retry-after", ""), now)
    if found := re.search(_IN_WORDS, body, re.IGNORECASE) or re.search(_IN_FIELDS, body, re.IGNORECASE):
        yield _seconds(found[1], now)
    if found := re.search(_AT_TIME, body, re.IGNORECASE):
        usual_zone = "+08:00" if re.search(_ZAI_CODE, body) else ""  # Z.ai gives Beijing's time, unmarked
        yield _seconds(found[1] + (found[2] or usual_zone), now)
    if throttled:
        # Every limit's reset comes with every reply. Only those that are used up stand in the way.
        resets = [
            _seconds(value, now)
            for name, value in headers.items()
            if "ratelimit" in name.replace("-", "") and "reset" in name
            if headers.get(name.replace("reset", "remaining"), "0") == "0"
        ]
        yield max((reset for reset in resets if reset is not None), default=None)


def _seconds(value: str, now: float) -> float | None:
    """Read a wait from seconds, Unix time in seconds or milliseconds, a date, or a span such as `6m12s`."""
    with contextlib.suppress(ValueError):
        number = float(value)
        if number < _EARLIEST_UNIX_TIME:
            return number
        is_milliseconds = number >= _EARLIEST_UNIX_TIME * 1000
        return (number / 1000 if is_milliseconds else number) - now
    if moment := _moment(value):
        return moment - now
    spans = re.findall(_SPAN, value[:200].lower())
    return sum(float(amount) * _UNITS[unit[:3]] for amount, unit in spans) if spans else None


def _moment(value: str) -> float | None:
    for parse in (parsedate_to_datetime, datetime.fromisoformat):
        with contextlib.suppress(ValueError, OverflowError):
            moment = parse(value)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return None
