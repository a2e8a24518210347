import asyncio
import os
import signal

import pytest

from testbed.scratch import alive, eventually, written
from whorl.core import processes


def shell(script):
    return ["/bin/sh", "-c", script]


def ends_soon(pid):
    return eventually(lambda: not alive(pid))


async def test_a_program_gets_its_input_and_both_of_its_streams_come_back_whole():
    given, command = os.urandom(3 << 20), shell("cat; echo oops >&2; exit 3")
    assert await processes.run(command, given) == (3, given, b"oops\n")
    assert processes.run_blocking(command, given) == (3, given, b"oops\n")


async def test_output_past_the_bound_is_dropped_and_does_not_hold_the_program_up():
    finished = await processes.run(shell("echo first; head -c 1000000 /dev/zero"), most_bytes=6)
    assert finished == (0, b"first\n", b"")


async def test_what_a_program_leaves_in_the_background_lives_on_unless_it_is_to_be_killed():
    command = shell("sleep 60 & echo $!")
    left = int((await processes.run(command, timeout=30)).stdout)
    assert alive(left)
    os.kill(left, signal.SIGKILL)
    assert ends_soon(int((await processes.run(command, timeout=30, kill_leftovers=True)).stdout))


async def test_a_cancellation_ends_the_whole_group():
    printed = asyncio.Queue()
    with processes.output_pipe(printed.put_nowait) as stdout:
        running = asyncio.create_task(processes.run(shell("sleep 60 & echo $!; wait"), stdout=stdout))
        child = int(await printed.get())
        running.cancel()
        await asyncio.wait([running])
    assert ends_soon(child)


async def test_a_timeout_ends_the_whole_group(tmp_path):
    command = shell("sleep 60 & echo $! >>children; wait")
    with pytest.raises(TimeoutError):
        await processes.run(command, timeout=1, cwd=tmp_path)
    with pytest.raises(TimeoutError):
        processes.run_blocking(command, timeout=1, cwd=tmp_path)
    first, second = map(int, (tmp_path / "children").read_text().split())
    assert ends_soon(first) and ends_soon(second)


@pytest.mark.parametrize("leads", ["session", "group", "nothing"])
async def test_a_program_that_does_not_exit_when_asked_is_killed(leads):
    process = await processes.start(["sleep", "60"], leads=leads)
    assert (os.getsid(process.pid) == process.pid) == (leads == "session")
    assert (os.getpgid(process.pid) == process.pid) == (leads != "nothing")
    await processes.end(process, patience=0.01)
    assert process.returncode == -signal.SIGKILL


async def test_a_cancellation_while_it_is_starting_ends_the_whole_group_too(tmp_path):
    running = asyncio.create_task(processes.run(shell("sleep 60 & echo $! >child; wait"), cwd=tmp_path))
    for _ in range(2):
        await asyncio.sleep(0)
    child = int(written(tmp_path / "child"))  # this blocks the loop, which has yet to learn of the start
    running.cancel()
    await asyncio.wait([running])
    assert ends_soon(child)
