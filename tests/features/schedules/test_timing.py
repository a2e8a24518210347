from datetime import datetime

import pytest

from whorl.core.errors import UsageError
from whorl.features.schedules import timing


def at(text):
    return datetime.fromisoformat(text).timestamp()


NOW = at("2031-03-28T12:00Z")  # a Friday; Paris goes forward on the 30th, and back on 26 October


@pytest.mark.parametrize(
    ("text", "first", "second"),
    [
        ("every 5m", "2031-03-28T12:05Z", "2031-03-28T12:10Z"),
        ("1h30m", "2031-03-28T13:30Z", "2031-03-28T15:00Z"),
        ("Every 2 Days", "2031-03-30T12:00Z", "2031-04-01T12:00Z"),
        ("every hour", "2031-03-28T13:00Z", "2031-03-28T14:00Z"),
        ("in 1.5h", "2031-03-28T13:30Z", None),
        ("at 9:00", "2031-03-29T09:00+01:00", None),
        ("at 14:00", "2031-03-28T14:00+01:00", None),
        ("2031-04-01 09:00 Asia/Tokyo", "2031-04-01T00:00Z", None),
        ("at 2031-04-01T09:00-05:00", "2031-04-01T14:00Z", None),
        ("0 9 * * 1-5", "2031-03-31T09:00+02:00", "2031-04-01T09:00+02:00"),
        ("30 2 * * *", "2031-03-29T02:30+01:00", "2031-03-30T03:00+02:00"),
        ("30 2 26,27 10 *", "2031-10-26T02:30+02:00", "2031-10-27T02:30+01:00"),
        ("@daily UTC", "2031-03-29T00:00Z", "2031-03-30T00:00Z"),
    ],
)
def test_due_times(text, first, second):
    parsed, due = timing.parse(text, "Europe/Paris", NOW)
    assert due == at(first)
    assert timing.advance(parsed, due, due) == (1, second and at(second))


@pytest.mark.parametrize(
    ("text", "times", "following"),
    [("10m", 6, "2031-03-28T13:10Z"), ("*/20 * * * *", 3, "2031-03-28T13:20Z")],
)
def test_missed_times_are_counted_and_the_phase_is_kept(text, times, following):
    parsed, due = timing.parse(text, "UTC", NOW)
    assert timing.advance(parsed, due, at("2031-03-28T13:07Z")) == (times, at(following))


def test_the_repeated_hour_gives_no_time_in_the_past():
    assert timing.parse("30 2 * * *", "Europe/Paris", at("2031-10-26T02:10+01:00"))[1] == at(
        "2031-10-27T02:30+01:00"
    )


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("", "not an interval"),
        ("5", "not an interval"),
        ("every 5ms", "not a length of time"),
        ("every -5m", "not a length of time"),
        ("0s", "between one second"),
        (f"in {'9' * 400}d", "ten years"),
        ("at 25:00", "not a time"),
        ("at 2030-01-01", "in the past"),
        ("at 9999-12-31T23:59", "ten years"),
        ("at 2031-03-30T02:30", "clocks skip"),
        ("* * * *", "five fields"),
        ("61 * * * *", "bad minute"),
        ("0 0 30 2 *", "bad day"),
        ("0 9 * * * Europe/Pariss", "Did you mean Europe/Paris"),
    ],
)
def test_bad_times_are_named(text, problem):
    with pytest.raises(UsageError, match=problem):
        timing.parse(text, "Europe/Paris", NOW)
