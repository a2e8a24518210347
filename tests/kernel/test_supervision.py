import pytest

from testbed.scratch import eventually
from testbed.scripted import run
from whorl.safety.sandbox.confinement.abilities import abilities

WRITERS = 4
CELL = f"""
writer = "until [ -e stop ]; do echo >> $0 || exit 1; done"
jobs = [bash(f"bash -c '{{writer}}' count{{number}}") for number in range({WRITERS})]
[(await job).exit_code for job in jobs]
"""


@pytest.mark.skipif(abilities().landlock < 2, reason="Calls are paused only in the sandbox, from Linux 5.19.")
def test_a_call_that_the_zygote_has_in_hand_when_it_dies_is_answered_by_the_next(whorl, model):
    """The writers keep the zygote busy, so nearly every kill comes while it has one of their calls."""

    def wait_for_each_writer():
        sizes = {path: path.stat().st_size for path in counts}
        # By two, since one line may have been let go before the kill.
        eventually(lambda: all(path.stat().st_size > size + 1 for path, size in sizes.items()))

    counts = [whorl.project / f"count{number}" for number in range(WRITERS)]
    model.script(run(CELL), "done")
    client = whorl.start("-p", "go")
    eventually(lambda: all(path.exists() for path in counts))
    (daemon,) = whorl.processes("daemon")
    for _ in range(3):
        wait_for_each_writer()
        (zygote,) = (child for child in daemon.children() if "inside.zygote" in " ".join(child.cmdline()))
        zygote.kill()
    wait_for_each_writer()
    (whorl.project / "stop").touch()
    assert client.communicate()[0] == "done\n"
    assert model.requests[-1].results[0].startswith(str([0] * WRITERS))
