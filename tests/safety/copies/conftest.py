import pytest

from testbed.systems import without
from whorl.kernel.supervision.libc import call
from whorl.safety.sandbox.confinement import mounts
from whorl.safety.sandbox.confinement.abilities import abilities

SYSTEMS = ("overlay", "no overlay", "no namespaces")


@pytest.fixture(autouse=True)
def _needs_a_full_sandbox():
    if not (abilities().namespaces and abilities().supervision and abilities().landlock >= 2):
        pytest.skip("This system lacks user namespaces, Landlock or the supervisor.")


@pytest.fixture(params=SYSTEMS)
def system(request, whorl):
    """Starts the daemon on each kind of system, and checks that it made the kind of copy that suits."""
    copies = whorl.home / "copies"

    def keep_copies_where_no_overlay_works():
        copies.mkdir()
        mounts.enter_namespaces(network=True)
        call("mount", "copies", str(copies), "ramfs", 0, "")

    limits = {
        "no overlay": keep_copies_where_no_overlay_works,
        "no namespaces": without("unshare", "pidfd_getfd"),  # as in Docker
    }
    assert whorl("list", preexec_fn=limits.get(request.param)).returncode == 0
    yield request.param
    made = [copy for ready in whorl.entries("attempts_ready") for copy in ready["copies"]]
    assert {copy["is_layered"] for copy in made} == {request.param == "overlay"}
