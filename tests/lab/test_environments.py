import asyncio
import json
import shutil
import socket
import subprocess
from importlib.util import find_spec
from pathlib import Path

import gymnasium
import psutil
import pytest

from testbed import extras
from testbed.scratch import alive, eventually
from testbed.studies import configure, evaluate
from testbed.troupe import Troupe
from whorl.core.errors import UsageError
from whorl.lab import config
from whorl.lab.environments.game import Refusal, Request
from whorl.lab.environments.process import Environment
from whorl.lab.environments.programs import Vocabulary

ROOT, GAMES = Path(__file__).parents[2], Path(__file__).with_name("games")
RELAY = 'kind = "gymnasium"\nid = "Relay-v0"\npath = "relay.py"\nidle = 0\ninstruction = "root"\n'
TRYING = """> def attempt(function, *arguments):
    try:
        return function(*arguments)
    except Exception as error:
        print(error)
"""


@pytest.fixture
def relay(whorl):
    return shutil.copy(GAMES / "relay.py", whorl.project)


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        yield server


def scores(row):
    return [point["score"] for point in row["curve"]]


@pytest.mark.slow
def test_a_gymnasium_episode_is_seeded_and_scores_its_return(whorl, model):
    def alone(seed):
        (env := gymnasium.make("CartPole-v1")).reset(seed=seed)
        return next(steps for steps in range(1, 99) if env.step(steps % 2)[2])

    play = """> import numpy, itertools
for step in itertools.count(3):
    if (await env.act(numpy.int64(step % 2)))['done']: break
attempt(env.act, 0)"""
    opening = "for bad in (2, 'left', 0.5, None): attempt(env.act, bad)\nattempt(env.observe, 3)"
    opening += f"\nattempt(open, '{Path(gymnasium.__file__).parent}/envs/classic_control/cartpole.py')"
    troupe = Troupe(model, Play=[TRYING + opening, "> env.act(1); env.act(0)", play])
    configure(whorl, tasks='kind = "gymnasium"\nid = "CartPole-v1"\nseeds = [0, 1]')
    found = evaluate(whorl)
    assert alone(0) != alone(1)
    for seed in (0, 1):
        row = found[f"seed-{seed}"]
        assert scores(row) == [0, 2, alone(seed), alone(seed)] and row["outcome"] == "completed"
        assert row["details"] == {
            "actions": alone(seed),
            "terminated": True,
            "truncated": False,
            "total_reward": alone(seed),
        }
    refused, _, ended = troupe.results("Play")
    assert (
        refused.count("is not in Discrete(2)") == 4 and "has one character" in refused and "[Errno" in refused
    )
    assert "The game is over." in ended and b"The action space is Discrete(2)" in model.requests[0].raw


@pytest.mark.slow
def test_sub_agents_each_drive_a_character_and_nothing_else_is_in_reach(whorl, model, relay, listener):
    looking = f"""import glob, socket
print(env, env.observe())
attempt(lambda: print(open({relay!r}).read()))
print(glob.glob('../**/relay.py', recursive=True), glob.glob('/proc/*/cwd/game/relay.py'))
attempt(socket.create_connection, {listener.getsockname()})
for bad in (([1], 'green'), (1.5, 'red'), ({{'red': 1}},)): attempt(env.act, *bad)"""
    troupe = Troupe(
        model,
        root=[
            TRYING + looking,
            "> await rlm.map(['red', 'blue'])",
            "> print(env.act({'red': 0, 'blue': [0]})); attempt(env.act, 1, 'red')",
        ],
        red=["> env.act(1, 'red'); print(env.act(1, character='red')['observation'])"],
        blue=["> print(env.act([5], 'blue')['observation'])"],
    )
    configure(whorl, tasks=RELAY + 'info = ["hint"]\nmax_actions = 4')
    assert evaluate(whorl)["seed-0"]["score"] == 7
    looked, _, last = troupe.results()
    assert "<env: observe, act>" in looked and "'info': {'hint': 0}" in looked and "\n[] []\n" in looked
    assert "There is no character 'green'" in looked and looked.count("is not in") == 2
    assert (troupe.results("red")[0].strip(), troupe.results("blue")[0].strip()) == ("2", "5")
    assert "'actions_left': 0, 'done': True" in last and "No actions are left." in last
    assert not any(b"swordfish" in each.raw for each in model.requests)
    with pytest.raises(BlockingIOError):
        listener.accept()


@pytest.mark.parametrize("network", ["true", '"allow-list"'])
@pytest.mark.slow
def test_the_host_fetches_nothing_for_a_game_without_a_network(whorl, model, relay, listener, network):
    address = f"http://127.0.0.1:{listener.getsockname()[1]}/"
    troupe = Troupe(model, root=[f"> await webfetch({address!r})", "> await websearch('relay')"])
    configure(whorl, f"[agent.settings]\nnetwork = {network}", tasks=RELAY)
    evaluate(whorl)
    fetched, searched = troupe.results()
    assert "has no network" in fetched and "has no network" in searched
    with pytest.raises(BlockingIOError):
        listener.accept()


@pytest.mark.slow
def test_an_environment_that_fails_costs_its_own_rollout_and_is_not_blamed_on_the_model(whorl, model, relay):
    Troupe(model, root=["> env.act(1, 'red'); env.act(9, 'red')", "> env.act(1, 'red')"])
    configure(whorl, "[run]\nparallel = 5", RELAY + "seeds = [0, 1, 2, 3, 4]\naction_seconds = 3")
    found = evaluate(whorl)
    assert (found["seed-0"]["outcome"], found.pop("seed-0")["score"]) == ("completed", 2)
    assert {name: row["problem"].removeprefix("The environment failed. ") for name, row in found.items()} == {
        "seed-1": "Its process ended with code 7.",
        "seed-2": "It gave no answer in 3 s.",
        "seed-3": "KeyError: 'swordfish'",
        "seed-4": "Its score is nan.",
    }
    for row in found.values():
        assert (row["outcome"], row["score"], row["calls"]) == ("harness failure", 0, 1)
        assert "A game may print." in row["details"]["output"] and row["tokens"]["total"]
    assert not list((whorl.root / "tmp").iterdir())


async def test_an_action_whose_cell_is_stopped_is_taken_and_its_answer_goes_to_nobody_else(tmp_path):
    (tmp_path / "eval.toml").write_text(f'[model]\nid = "m"\n[tasks]\n{RELAY}')
    shutil.copy(GAMES / "relay.py", tmp_path)
    recipe = config.load(tmp_path / "eval.toml").tasks[0].recipe
    async with Environment.started(recipe, tmp_path) as environment:
        await environment.ask(Request("start", recipe.settings))
        stopped = asyncio.create_task(environment.ask(Request("act", 2, "red")))
        await asyncio.sleep(0)
        stopped.cancel()
        assert (await environment.ask(Request("act", 1, "blue")))["total_reward"] == 3


async def test_with_a_range_of_returns_only_a_finished_episode_scores(tmp_path):
    table = 'kind = "gymnasium"\nid = "CliffWalking-v1"\nreturns = [-103, -3]'
    (tmp_path / "eval.toml").write_text(f'[model]\nid = "m"\n[tasks]\n{table}')
    recipe, found = config.load(tmp_path / "eval.toml").tasks[0].recipe, []
    async with Environment.started(recipe, tmp_path) as environment:
        await environment.ask(Request("start", recipe.settings))
        for action in (0, *[1] * 11, 2):  # along the cliff, at -1 a step
            await environment.ask(Request("act", action))
            found.append(environment.latest.score)
    assert found == pytest.approx([0] * 12 + [0.9])


@pytest.mark.slow
def test_a_game_that_hangs_does_not_outlive_a_lab_that_is_killed(whorl, model, relay):
    Troupe(model, root=["> env.act(9, 'red')"])
    configure(whorl, tasks=RELAY + "seeds = [2]")
    lab = whorl.start("eval", "eval.toml")
    eventually(lambda: model.requests)
    eventually(lambda: any(each.read_text() for each in (whorl.root / "tmp").glob("*/*/*/output")))
    (game,) = (each for each in psutil.Process(lab.pid).children() if "gym" in each.cmdline())
    lab.kill()
    assert eventually(lambda: not alive(game.pid))


@pytest.mark.skipif(not shutil.which("node"), reason="MazeBench needs Node.js.")
@pytest.mark.slow
def test_a_player_gets_a_known_score_on_mazebench(whorl, model):
    engine = Path(find_spec("mazebench_cli").origin).with_name("_runtime")
    walk = "for step in {!r}: seen = env.act(dict(U='up', D='down', L='left', R='right')[step])\n"
    troupe = Troupe(
        model,
        Explore=[
            TRYING
            + f"print(*env.observe()); attempt(open, '{engine}/games/maze/world_map.json')\n"
            + "for bad in ('go to level H I', 'scorecard', {'command': 'restore_checkpoint'}): attempt(env.act, bad)",
            # The engine's own solver found this way to the gem. It pushes blocks to 68 new places.
            "> " + walk.format("ULLLLUUUURRRRRRRRDDRRUULUUUURUULLLLLLLULLRRDDLUDLDLLLLUU"),
            "> env.act('go to level H H')\n" + walk.format("DDD"),
            "> env.act('Go to level H I')\n" + walk.format("RRRRRRRU") + "attempt(env.act, 'up')",
            "> print(seen['player_dead'], env.act('undo')['player_dead'], env.act('rotate camera left')['yaw'])",
        ],
    )
    configure(whorl, tasks='kind = "mazebench"\nlevels = ["HxH"]')
    row = evaluate(whorl)["HxH"]
    assert row["details"] == {"actions": 71, "gems": 1, "new_rooms": 1, "novel_pushes": 68}
    assert scores(row) == [0, 4.4, 4.5, 4.5]
    looked, _, _, died, revived = troupe.results("Explore")
    fields, source, unvisited, *others = looked.strip().split("\n")
    assert (
        fields == "current_room current_view yaw gem_count visited_levels player_dead level ascii_legend done"
    )
    assert source.startswith("[Errno") and unvisited == "You have been only in level_HxH."
    assert [each[:12] for each in others[:2]] == ["An action is"] * 2
    assert "The player died" in died and revived.strip() == "True False 3"


@pytest.mark.parametrize(
    ("table", "problem"),
    [
        ('kind = "gymnasium"\nid = "CartPoll-v1"', "CartPoll-v1 cannot be played.*Did you mean: `CartPole`"),
        ('kind = "gymnasium"\nid = "CartPole-v1"\nidle = 0', "idle is for a Tuple or Dict"),
        ('kind = "gymnasium"\nid = "A-v0"\npath = "absent.py"', "line 6: There is no .*absent.py"),
        ('kind = "gymnasium"\nid = "A-v0"\nseeds = [-1]', "line 6: .*seeds"),
        ('kind = "gymnasium"\nid = "CartPole-v1"\n[agent]\ncommand = "pi"', "line 7: Only Whorl's kernel"),
        ('kind = "gymnasium"\nid = "A-v0"\nreturns = [1, 1]', "with the lower first"),
        ('kind = "mazebench"\nlevels = ["ZxZ"]', "The room ZxZ cannot be played. (Unknown level|.*Node.js)"),
        ('kind = "factorio"\nids = ["a"]\naddress = "b"\nport = 1', r"install with \[factorio\]"),
        ('kind = "arc"\npath = "."', r"[Ii]nstall( Whorl)? with \[arc\]"),
    ],
)
def test_what_cannot_be_played_is_named_as_the_file_loads(tmp_path, table, problem):
    (tmp_path / "eval.toml").write_text(f'[model]\nid = "mine/m"\n[tasks]\n{table}')
    with pytest.raises(UsageError, match=problem):
        config.load(tmp_path / "eval.toml")


def test_a_program_may_use_only_the_games_own_words():
    words = Vocabulary(frozenset(("move_to", "range", "print")), frozenset(("x",))).reserving(["instance"])
    words.check("for _ in range(2):\n    spot = move_to(1)\n    print(f'{spot.x + 1}', [n for n in spot])")
    for program, problem in {
        "import os": "Import is not allowed",
        "def f(): pass": "FunctionDef is not allowed",
        "\nprint(instance)": "Line 2: the name `instance`",
        "if 0: instance = 1": "`instance` is reserved",
        "move_to = 1": "`move_to` is reserved",
        "getattr(move_to, 'x')": "`getattr` is reserved",
        "__builtins__": "is reserved",
        "f'{move_to.connection}'": "`.connection` is not part",
        "move_to.x = 1": "cannot be set",
        "move_to(": "not Python",
        7: "as a string",
    }.items():
        with pytest.raises(Refusal, match=problem):
            words.check(program)


def install(extra, whorl):
    """Make the `whorl` of this test one that has the extra, under Python 3.12."""
    python = extras.environment(whorl.root / "venv", f"lab,{extra}", 12, editable=False) / "python"
    whorl.command = str(python.with_name("whorl"))
    return python


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_player_gets_known_scores_on_arc_and_the_toolkits_scorecard_agrees(whorl, model, listener):
    install("arc", whorl)
    for name, human in {"slow": [2, 3, 4], "mixed": [9, 3, 1], "fast": [50, 50, 50]}.items():
        folder = shutil.copytree(GAMES / "walk", whorl.project / "games" / name)
        about = {"game_id": f"walk-{name}", "baseline_actions": human}
        (folder / "metadata.json").write_text("\ufeff" + json.dumps(about))
    troupe = Troupe(
        model,
        Play=[
            TRYING
            + f"attempt(open, '{folder}/walk.py'); print(*env.observe(), env.observe()['frame'][0][:3])\n"
            + "for bad in ('ACTION1', 'ACTION6', 'ACTION6 64 0', 'left'): attempt(env.act, bad)",
            "> env.act('ACTION4'); env.act(4)",
            "> print(env.act(3)['state']); attempt(env.act, 4)\n"
            "for each in ('RESET', 'reset', 4, 4, 4): seen = env.act(each)\nprint(seen['levels_completed'])",
            "> env.act('ACTION6 9 9'); print(env.act(['ACTION6', 4, 0])['done']); attempt(env.act, 'RESET')",
        ],
    )
    online = f'OPERATION_MODE = "competition", ARC_BASE_URL = "http://127.0.0.1:{listener.getsockname()[1]}"'
    configure(whorl, tasks=f'kind = "arc"\npath = "games"\nenv = {{{online}}}')
    found = evaluate(whorl)
    # The levels take 2, 6 and 2 actions, and weigh 1, 2 and 3.
    for name, curve in {
        "slow": [0, 1 / 6, 1.5 / 6, (1.5 + 3 * 1.15) / 6],
        "mixed": [0, 1 / 6, (1.15 + 0.5) / 6, (1.15 + 0.5 + 0.75) / 6],
        "fast": [0, 1 / 6, 3 / 6, 1],
    }.items():
        row = found[f"walk-{name}"]
        assert scores(row) == pytest.approx([*curve, curve[-1]]), row
        assert row["details"]["scorecard"] == pytest.approx(curve[-1])
        assert row["details"]["level_actions"] == [2, 6, 2]
    looked, _, lost, won = troupe.results("Play")
    assert looked.startswith("[Errno") and "ACTION1 is not available" in looked and "from 0 to 63" in looked
    assert "\nframe frames state levels_completed win_levels available_actions done [9, 0, 4]\n" in looked
    assert lost.strip() == "GAME_OVER\nACTION4 is not available. Choose from RESET.\n2"
    assert won.strip() == "True\nThe game is over."
    with pytest.raises(BlockingIOError):
        listener.accept()

    calls = len(model.requests)
    for name, text, problem in (
        ("walk.py", "1 / 0", "division by zero"),
        ("metadata.json", '{"game_id": "walk", "baseline_actions": [1]}', "3 levels, and 1 baseline_actions"),
        ("metadata.json", '{"game_id": "walk"}', "baseline_actions"),
    ):
        before = (folder / name).read_text()
        (folder / name).write_text(text)
        finished = whorl("eval", "eval.toml")
        assert finished.returncode == 2 and problem in finished.stderr and str(folder) in finished.stderr
        (folder / name).write_text(before)
    assert len(model.requests) == calls


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_factorio_works_as_far_as_it_can_without_the_game(whorl, model):
    python = install("factorio", whorl)
    example = (ROOT / "examples" / "eval" / "factorio.toml").read_text()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        # Both tasks load. The one with two characters would start a server of the library's, so it is not run.
        ours = f'{closed.getsockname()[1]}\nonly = ["open_play"]'
        (whorl.project / "eval.toml").write_text(example.replace("27000", ours))
        found = evaluate(whorl, "--model", "mine/m")
    row = found["open_play"]
    assert row["outcome"] == "harness failure" and not model.requests
    assert "The environment could not start" in row["problem"] and "connect" in row["problem"].lower()
    printed = subprocess.check_output([python, GAMES / "factory.py"], env=whorl.env, cwd=whorl.project)
    played = json.loads(printed.splitlines()[-1])
    assert played["score"] == 30 and "(2, 'coal')" in played["text"] and len(played["refused"]) == 3
    assert played["share"] == 4 / 16
    assert "inventory" in played["fields"] and "serialized_functions" not in played["fields"]
