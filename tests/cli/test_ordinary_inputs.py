"""Ordinary slips and surroundings on the command line."""

import subprocess
from datetime import datetime

import pytest

from whorl.core.errors import UsageError
from whorl.features.schedules import timing

NOW = datetime.fromisoformat("2031-07-01T01:00Z").timestamp()


@pytest.mark.warm
def test_a_missing_file_with_spaces_in_its_name_is_no_prompt(whorl, model):
    for words in (["@a b.txt", "Read it"], ["@a b.txt"], ["@my notes", "Read it"]):
        refused = whorl("-p", *words)
        assert refused.returncode == 2 and f"Cannot read {words[0][1:]!r}" in refused.stderr
    assert not model.requests
    model.script("ok")
    assert whorl("-p", "@alice wants a look at main.py").stdout == "ok\n"


@pytest.mark.warm
def test_a_pipe_that_sends_a_line_and_stays_open_is_explained(whorl, model):
    model.script("ok")
    process = whorl.start("-p", stdin=subprocess.PIPE)
    print("one", file=process.stdin, flush=True)
    assert "Waiting for piped input" in process.stderr.readline()
    assert process.communicate("two")[0] == "ok\n" and model.requests[0].last == "one\ntwo"


@pytest.mark.parametrize(
    ("variable", "due"),
    [
        ("JST-9", "2031-07-02T00:00Z"),
        ("<+0530>-5:30", "2031-07-01T03:30Z"),
        ("CET-1CEST,M3.5.0,M10.5.0/3", "2031-07-01T07:00Z"),
        (":Asia/Tokyo", "2031-07-02T00:00Z"),
    ],
)
def test_a_schedule_follows_a_posix_time_zone(variable, due):
    zone = timing.local_zone({"TZ": variable})
    moment = timing.parse("0 9 * * *", zone, NOW)[1]
    assert moment == datetime.fromisoformat(due).timestamp()


def test_a_zone_that_cannot_be_read_stops_only_a_time_of_day():
    zone = timing.local_zone({"TZ": "Asia/Tokio"})
    assert timing.parse("every 5m", zone, NOW)[1] == NOW + 300
    with pytest.raises(UsageError, match="--tz"):
        timing.parse("0 9 * * *", zone, NOW)
    with pytest.raises(UsageError, match="no time zone"):
        timing.parse("0 9 * * *", "UTC+3", NOW)
