import subprocess

import pytest

from testbed.scratch import alive, eventually

pytestmark = pytest.mark.warm


@pytest.mark.parametrize("fork", [True, False])
def test_an_inheriting_child_has_a_copy_of_the_namespace_as_it_was(whorl, play, fork):
    whorl.settings(forkKernels=fork)
    parent = "> import os; data = [1]\ndef total(): return sum(data)\nh = await rlm('kid', inherit=True, variables={'n': 40})"
    troupe = play(
        root=[
            parent + "\ndata.append(100); await h.result()",
            "> data",
            "> agent_message.send('again', 'child'); await h.result()",
        ],
        kid=[
            "> data.append(n); print('mine')\n!echo shell\nrlm.reply(total())",
            "done",
            "> rlm.reply(total() + 1)",
        ],
    )
    assert troupe.results() == ["41", "[1, 100]", "42"] and troupe.results("kid")[0].startswith("mine\nshell")


def test_a_fork_shares_what_no_pickle_could_and_outlives_its_parents_kernel(whorl, play):
    troupe = play(
        root=[
            "> import os; numbers = (n for n in range(9)); next(numbers); rlm('kid', inherit=True); os._exit(0)",
            "waiting",
        ],
        kid=["> import asyncio; await asyncio.sleep(0.5); print(os.getpid()); rlm.reply(next(numbers))"],
    )
    assert troupe.heard()[0].endswith(":\n1\n</notice>")
    eventually(lambda: not alive(int(troupe.results("kid")[0].split()[0])))


@pytest.mark.parametrize("first", ["> import os; os._exit(1)", "no cell yet"], ids=["killed", "unloaded"])
def test_a_fork_that_is_lost_comes_back_with_the_variables_of_the_call(play, first):
    start = "> x = 7; h = rlm('kid', inherit=True, variables={'y': 1}); x = 0; await h.result()"
    troupe = play(
        root=[start, "> agent_message.send('again', 'child'); await h.result()"],
        kid=[first, lambda asked: "resting" if asked.results else "> y", "> rlm.reply(x + y)"],
    )
    assert troupe.results()[1] == "8"


def test_a_worktree_child_works_apart_and_reports_its_branch_and_diff(whorl, play):
    script = "git init -q; mkdir src; echo 1 > src/a; git add .; git -c user.name=a -c user.email=a@example.org commit -qm one"
    subprocess.run(script, shell=True, cwd=whorl.project, env=whorl.env, check=True)
    troupe = play(
        root=[
            "> h = rlm('kid', name='fix it', worktree=True, cwd='src'); print(await h.result())",
            "> print(h.diff(), open('src/a').read())",
            "> rlm.delete_subagent(h)\n!git merge -q {h.branch}; cat src/a src/new; git worktree list | wc -l",
        ],
        kid=["> !echo 2 > a; echo n > new", "changed"],
    )
    report, diff, merged = troupe.results()
    assert report.startswith("changed") and "whorl/fix-it-" in report and "2 files changed" in report
    assert "-1\n+2" in diff and diff.endswith("+n\n 1") and merged == "2\nn\n1"
