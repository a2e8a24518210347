"""Reading when a schedule is to run, and finding its due times."""

import contextlib
import io
import os
import re
import struct
import zoneinfo
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, time, timedelta, tzinfo

from cronsim import CronSim, CronSimError

from whorl.core.errors import UsageError, suggest
from whorl.core.log.schedules import Timing

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_UNIT = r"(?:seconds?|secs?|minutes?|mins?|hours?|hrs?|days?|weeks?|[smhdw])(?![a-z])"
_PART = rf"([0-9]+(?:\.[0-9]+)?) ?({_UNIT})"
SPAN = rf"(?:{_PART}(?: ?{_PART})*|second|minute|hour|day|week)"
_LONGEST = 3660 * 86_400
_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}
_FROM_TZ = "TZ="
"""Starts a zone that is a POSIX rule, such as `JST-9`. Its sign is reversed, so only TZ may give one."""
_MOST_COUNTED = 1000
_LONGEST_TEXT = 1000
_FORMS = "Write it like 'every 5m', 'in 2h', 'at 09:00', 'at 2031-01-31T09:00' or '0 9 * * 1-5'."


def parse(text: str, zone: str, now: float) -> tuple[Timing, float]:
    """Read a timing, and return it with its first due time. A zone at the end of `text` replaces `zone`."""
    if len(text) > _LONGEST_TEXT:
        raise UsageError(f"The schedule's time is over {_LONGEST_TEXT:,} characters long. {_FORMS}")
    words = text.split()
    if len(words) > 1 and re.fullmatch(r"UTC|[A-Za-z]{2,}/[A-Za-z][\w/+-]*", words[-1]):
        zone = words.pop()
    text = " ".join(words)
    verb, _, rest = text.partition(" ")
    verb = verb.lower()
    is_span = verb in ("in", "every") or re.fullmatch(SPAN, text.lower())
    if is_span and zone.startswith(_FROM_TZ) and not _find_zone(zone):
        zone = "UTC"  # which only its display needs
    tz = _zone(zone)
    if verb == "in":
        return Timing("once", zone), now + _span(rest)
    if verb == "at" or re.match(r"\d{4}-\d\d-|\d\d?:", text):
        return Timing("once", zone), _moment(rest if verb == "at" else text, tz, now)
    if verb == "every" or re.fullmatch(SPAN, text.lower()):
        span = rest if verb == "every" else text
        interval = _span(span)
        return Timing(f"every {span}", zone, interval=interval), now + interval
    if len(words) < 3 and "*" not in text and text not in _ALIASES:
        raise UsageError(f"{text!r} is not an interval, a time or a cron line. {_FORMS}")
    line = _ALIASES.get(text, text)
    if len(line.split()) != 5:
        raise UsageError(f"The cron line {text!r} needs five fields: minute, hour, day, month and weekday.")
    first = next(_cron_times(line, tz, now), None)
    if first is None:
        raise UsageError(f"The cron line {text!r} never falls due.")
    return Timing(text, zone, cron=line), first


def advance(timing: Timing, due: float, now: float) -> tuple[int, float | None]:
    """Return how many due times there are from `due` to `now`, and the first one after that."""
    if timing.interval:
        times = int((now - due) // timing.interval) + 1
        return times, due + times * timing.interval
    if timing.cron is None:
        return 1, None
    tz = _zone(timing.zone)
    for times, moment in zip(range(1, _MOST_COUNTED), _cron_times(timing.cron, tz, due), strict=False):
        if moment > now:
            return times, moment
    return _MOST_COUNTED, next(_cron_times(timing.cron, tz, now), None)


def local_zone(env: Mapping[str, str]) -> str:
    """Return the name of the caller's time zone, or UTC if it has none."""
    if variable := env.get("TZ", "").lstrip(":"):
        path = os.path.realpath(variable) if os.path.isabs(variable) else variable
        name = path.rpartition("zoneinfo/")[2]
        if _find_zone(name):
            return name
        if variable != "/etc/localtime":
            return _FROM_TZ + variable
    names = [os.path.realpath("/etc/localtime")]
    with contextlib.suppress(OSError, ValueError), open("/etc/timezone") as file:
        names.append(file.read().strip())
    names = [name.rpartition("zoneinfo/")[2] for name in names]
    return next((name for name in names if name and _find_zone(name)), "UTC")


def show(moment: float, zone: str) -> str:
    return f"{datetime.fromtimestamp(moment, _zone(zone)):%Y-%m-%d %H:%M:%S %Z}"


def _span(text: str) -> float:
    lowered = text.lower()
    if not re.fullmatch(SPAN, lowered):
        raise UsageError(f"{text!r} is not a length of time. Write it like 30s, 5m, 1h30m or 2d.")
    parts = re.findall(_PART, lowered) or [("1", lowered)]
    seconds = sum(float(number) * _SECONDS[unit[0]] for number, unit in parts)
    if not 1 <= seconds <= _LONGEST:
        raise UsageError(f"{text!r} is not between one second and ten years.")
    return seconds


def _moment(text: str, tz: tzinfo, now: float) -> float:
    try:
        if re.fullmatch(r"\d\d?:\d\d(:\d\d)?", text):
            clock = time.fromisoformat(text if text[2] == ":" else f"0{text}")
            moment = datetime.combine(datetime.fromtimestamp(now, tz).date(), clock, tz)
            moment += timedelta(days=moment.timestamp() <= now)
        else:
            moment = datetime.fromisoformat(text)
            moment = moment if moment.tzinfo else moment.replace(tzinfo=tz)
    except ValueError:
        raise UsageError(f"{text!r} is not a time. Write it like 09:00 or 2031-01-31T09:00.") from None
    stamp = moment.timestamp()
    if not now < stamp <= now + _LONGEST:
        raise UsageError(f"{text!r} is {'in the past' if stamp <= now else 'over ten years away'}.")
    if datetime.fromtimestamp(stamp, moment.tzinfo).time() != moment.time():
        raise UsageError(f"There is no {text!r} in {tz}: the clocks skip it.")
    return stamp


def _cron_times(line: str, tz: tzinfo, after: float) -> Iterator[float]:
    try:
        moments = CronSim(line, datetime.fromtimestamp(after, tz))
    except (CronSimError, ValueError) as error:
        raise UsageError(f"{line!r} is not a cron line: {str(error).lower()}. {_FORMS}") from None
    # In the hour that the clocks repeat, a later time of day can be an earlier moment.
    return (stamp for stamp in map(datetime.timestamp, moments) if stamp > after)


def _zone(name: str) -> tzinfo:
    if found := _find_zone(name):
        return found
    if name.startswith(_FROM_TZ):
        raise UsageError(f"{name!r} is no time zone. Correct it, or name one, as in --tz Europe/Paris.")
    hint = suggest(name, zoneinfo.available_timezones()) or " Write it like Europe/Paris or UTC."
    raise UsageError(f"There is no time zone {name!r}.{hint}")


def _find_zone(name: str) -> tzinfo | None:
    try:
        if name.startswith(_FROM_TZ):
            return _zone_of_rule(name.removeprefix(_FROM_TZ))
        return UTC if name == "UTC" else zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        return None


def _zone_of_rule(rule: str) -> tzinfo | None:
    """Return the zone of a POSIX rule. `zoneinfo` reads one only as the last line of a zone's file."""
    if not re.fullmatch(r"(?a)(?:[A-Za-z]{3,}|<[\w+-]+>)[+-]?\d[\w<>+:,./-]{0,60}", rule):
        return None
    no_transitions = struct.pack(">5s15x6Ii2B4s", b"TZif2", 0, 0, 0, 0, 1, 4, 0, 0, 0, b"UTC")
    return zoneinfo.ZoneInfo.from_file(io.BytesIO(2 * no_transitions + f"\n{rule}\n".encode()), rule)
