import json
import re
import signal
import threading

import pytest

from testbed.scripted import Reply, error, run

pytestmark = pytest.mark.warm

TOO_LONG = error(400, "This model's maximum context length is 8000 tokens. However, you requested more.")
BULK = "print('%d ' * 1500)"


def turns(model):
    return [asked for asked in model.requests if asked.purpose == "turn"]


def summaries(model):
    return [asked for asked in model.requests if asked.purpose == "summary"]


def play(model, *steps, summary="THE NOTES"):
    """Turns follow the steps, whenever summaries are asked for in between."""
    steps = [run(step) if isinstance(step, str) and "(" in step else step for step in steps]
    model.otherwise = lambda asked: summary if asked.purpose == "summary" else steps.pop(0)


def bulk(count):
    return [BULK % (100 + number) for number in range(count)]


def assert_paired(asked):
    """Repair would hide a bad cut, by inventing a result or by turning one into a message."""
    assert b"no recorded result" not in asked.raw and b"Output of an earlier call" not in asked.raw


@pytest.fixture(autouse=True)
def small_window(whorl):
    """Long outputs are how these tests fill a context, so they must stay in it."""
    whorl.models({"id": "m", "contextWindow": 8000})
    (whorl.project / ".whorl").mkdir()
    (whorl.project / ".whorl" / "settings.json").write_text('{"replaceOldOutputs": false}')


def test_a_full_context_is_summarised_and_the_work_goes_on(whorl, model):
    play(model, "kept = int(42)", *bulk(8), "print(kept)", "done")
    finished = whorl("-p", "Count the\n  sheep, exactly.")
    assert (finished.returncode, finished.stdout) == (0, "done\n")
    last = turns(model)[-1]
    assert last.texts("user")[0] == "Count the\n  sheep, exactly." and last.last == "42"
    assert "THE NOTES" in last.texts("user")[1] and "100 100" not in last.raw.decode()
    assert "100 100" in summaries(model)[0].last and "tools" not in summaries(model)[0].body
    assert max(len(asked.raw) for asked in model.requests) / 4 < 8000
    assert len(whorl.entries("call")) == len(summaries(model)), "summaries are paid for"
    for asked in turns(model):
        assert_paired(asked)


def test_the_share_is_a_setting(whorl, model):
    whorl.models({"id": "m", "contextWindow": 40_000})
    play(model, *bulk(5), "done")
    whorl("-p", "go")
    assert not summaries(model)
    whorl.settings(compactAt=0.15)
    play(model, *bulk(5), "done")
    whorl("-p", "go")
    assert summaries(model)


def test_work_resumes_once_on_the_latest_request(whorl, model):
    play(model, "X is done", *bulk(6), "Y is done")
    assert whorl("-p", "Do X", "Do Y").stdout == "Y is done\n"
    assert turns(model)[-1].texts("user")[:2] == ["Do X", "Do Y"]
    assert len(turns(model)) == 8 and summaries(model)


def test_a_new_request_below_the_summary_is_the_task_in_hand(whorl, model):
    play(model, BULK % 1, "X is done", "Y is done")
    whorl("-p", "Do X", "/compact", "Do Y")
    old, notes, new = turns(model)[-1].texts("user")
    assert (old, new) == ("Do X", "Do Y") and "the latest, whether above or below, is the task" in notes


@pytest.mark.parametrize("summary", ["THE NOTES", error(400, "No.")])
def test_what_is_gone_does_not_live_on_through_an_earlier_summary(whorl, model, summary):
    setup = "globals()['old' + 'name'] = history.pin('Use ' + 'tabs')"
    ending = "history.unpin(globals().pop('old' + 'name'))"
    play(model, setup, *bulk(4), "done", ending, "done", summary=summary)
    whorl("-p", "go", "/compact", "more", "/compact")
    first, *_, last = whorl.entries("compacted")
    assert "oldname" in first["state"] and "Use tabs" in first["state"]
    assert "oldname" not in summaries(model)[-1].last + json.dumps(last)


def test_long_lists_do_not_fill_a_small_window_again(whorl, model):
    whorl.models({"id": "m", "contextWindow": 4000})
    many = (
        "for n in range(80): globals()[f'a_long_variable_{n}'] = open(f'a_rather_long_name_{n}.py', 'w').name"
    )
    play(model, many, *(f"print('{n} abc ' * 150)" for n in range(12)), "done")
    assert whorl("-p", "go").stdout == "done\n"
    states = [entry["state"] for entry in whorl.entries("compacted")]
    assert states and all("a_long_variable" in each and len(each) / 4 < 400 for each in states)


@pytest.mark.parametrize("ending", ["done", error(404, "No.")])
def test_an_interrupted_compaction_is_not_taken_up_again(whorl, model, ending):
    released = threading.Event()
    play(model, BULK % 1, ending, "again", summary=lambda asked: released.wait(60) and "THE NOTES")
    whorl("-p", "go")
    compacting = whorl.start("-p", "-c", "/compact")
    model.wait_for(3)
    compacting.send_signal(signal.SIGINT)
    assert compacting.wait(60) == 130
    released.set()
    assert whorl("-p", "-c", "next").stdout == "again\n"
    assert not whorl.entries("compacted")


def test_the_oldest_middle_requests_give_way_to_pointers(whorl, model):
    asks = [f"Request {number}: " + "please " * 100 for number in range(45)]
    play(model, *["Fine. " * 40] * 45)
    assert whorl("-p", *asks, "/compact").returncode == 0
    play(model, "print(history[2].text)", "done")
    whorl("-p", "-c", "next")
    seen = turns(model)[-1].texts("user")
    assert seen[0] == asks[0] and asks[-1] in seen and asks[-3] in seen and asks[1] not in seen
    notes = next(text for text in seen if "THE NOTES" in text)
    listed = json.loads(re.search(r"for i in (\[.*\])", notes)[1]) + re.findall(r"- history\[(\d+)\]", notes)
    assert listed[0] == 2 and len(listed) + sum(ask in seen for ask in asks) == 45
    assert turns(model)[-1].last.strip() == asks[1].strip()


def test_the_summary_lists_pins_variables_jobs_and_changed_files(whorl, model):
    (whorl.project / "app.py").write_text("a = 1\n")
    setup = "table = [1, 2]; history.pin('Port is ' + str(80 + 1)); job = bash('sleep 600'); edit('app.py', '1', '2')"
    play(model, setup, *bulk(8), "job.kill()", "done", "done")
    assert whorl("-p", "go").returncode == 0
    state = whorl.entries("compacted")[0]["state"]
    assert all(part in state for part in ("Port is 81", "table", "sleep 600", "app.py")), state
    assert "Port is 81" in turns(model)[-1].texts("user")[1]


def test_a_cell_can_ask_for_it(whorl, model):
    asking = "await compact.run('the parser'); print(compact.status())"
    play(model, BULK % 1, asking, "print((await compact.status())['compactions'])", "done")
    whorl("-p", "go")
    assert "the parser" in summaries(model)[0].last
    assert "'scheduled': True" in turns(model)[2].last and "'context_window': 8000" in turns(model)[2].last
    assert turns(model)[3].last == "1"


def test_the_user_can_ask_for_it_and_no_turn_follows(whorl, model):
    play(model, BULK % 1, "done")
    finished = whorl("-p", "go", "/compact keep the   figures")
    assert re.fullmatch(r"done\nCompacted from [\d,]+ to about [\d,]+ tokens.\n", finished.stdout)
    assert [asked.purpose for asked in model.requests] == ["turn", "turn", "summary"]
    assert "keep the   figures" in model.requests[-1].last


def test_a_halted_session_can_be_compacted_and_an_empty_one_cannot(whorl, model):
    assert "nothing to compact" in whorl("-p", "/compact").stderr
    play(model, BULK % 1, error(404, "No."))
    assert whorl("-p", "go").returncode == 1
    assert whorl("-p", "-c", "/compact").stdout.startswith("Compacted")
    assert len(turns(model)) == 2


def test_a_summary_that_cannot_be_had_changes_nothing(whorl, model):
    play(model, BULK % 1, "done", summary=error(401, "Bad key."))
    finished = whorl("-p", "go", "/compact")
    assert finished.returncode == 1 and "Cannot compact" in finished.stderr and "Bad key" in finished.stderr
    assert not whorl.entries("compacted")


@pytest.mark.parametrize(
    "refusal", [TOO_LONG, error(413, "Payload Too Large"), error(400, "prompt is too long: 9 > 8")]
)
def test_an_overflow_is_compacted_away_even_if_the_window_was_misstated(whorl, model, refusal):
    whorl.models({"id": "m", "contextWindow": 1_000_000})
    play(model, *bulk(12), "done")
    script = model.otherwise
    model.otherwise = lambda asked: refusal if len(asked.raw) > 24_000 else script(asked)
    assert whorl("-p", "go").stdout == "done\n"
    assert len(whorl.entries("compacted")) == len(whorl.entries("failure")) >= 2
    assert b"too long" not in turns(model)[-1].raw and b"maximum context" not in turns(model)[-1].raw


def test_an_overflowing_summary_is_made_in_chunks(whorl, model):
    def summary(asked):
        if len(asked.raw) > 7000:
            return TOO_LONG
        return " ".join(sorted(set(re.findall(r"\b10\d\b", asked.last))))

    whorl.models({"id": "m", "contextWindow": 100_000})
    play(model, *bulk(6), "done", summary=summary)
    whorl("-p", "go", "/compact")
    assert whorl.entries("compacted")[0]["summary"].startswith("100 101 102 103 104")


def test_a_summary_that_always_overflows_gives_way_to_an_outline(whorl, model):
    play(model, *bulk(3), "done", summary=TOO_LONG)
    assert whorl("-p", "go", "/compact").returncode == 0
    summary = whorl.entries("compacted")[0]["summary"]
    assert "history[2] tool: 100 100" in summary and "maximum context" not in summary
    assert len(summaries(model)) == 5


def test_endless_overflow_ends_with_advice(whorl, model):
    play(model, *bulk(2), *[TOO_LONG] * 9)
    finished = whorl("-p", "go")
    assert finished.returncode == 1 and "contextWindow" in finished.stderr
    assert len(whorl.entries("failure")) <= 5


@pytest.mark.parametrize("size", [1100, 3900])
def test_two_huge_results_are_never_parted_from_their_calls(whorl, model, size):
    both = run(f"print('abc ' * {size}); history.pin('between')", f"print('xyz ' * {size})")
    play(model, *bulk(3), both, "done")
    assert whorl("-p", "go").stdout == "done\n"
    last = turns(model)[-1]
    assert_paired(last)
    assert len(last.results) == (2 if size == 1100 else 0) and len(last.raw) / 4 < 6400
    assert size == 1100 or "xyz xyz" in summaries(model)[-1].last
    assert (b"not seen yet: history[9], history[10]." in last.raw) == (size != 1100)


@pytest.mark.parametrize("children", [7, 70])
def test_answers_that_fill_the_context_are_read_or_pointed_to(whorl, model, children):
    whorl.models({"id": "m", "contextWindow": 12_000})
    spawn = f"hs = [rlm(f'kid {{n}}') for n in range({children})]\nimport asyncio\n"
    spawn += "while any(h.status == 'running' for h in rlm.list_subagents()): await asyncio.sleep(0.05)"
    steps = [*map(run, bulk(5)), run(spawn), "Waiting."]

    def answer(asked):
        if asked.purpose == "summary":
            return "THE NOTES"
        if asked.texts("user")[0].startswith("kid"):
            return f"finding-{asked.texts('user')[0].split()[1]}: " + " ".join(map(str, range(900)))
        return steps.pop(0) if steps else "done"

    model.otherwise = answer
    assert whorl("-p", "go").stdout == "done\n"
    assert model.requests[-2].purpose == "summary", "the answers set it off"
    last = model.requests[-1].raw.decode()
    shown = set(re.findall(r"finding-\d+", last))
    pointed = re.findall(r"history\[\d+\]", "".join(re.findall(r"not seen yet: [^.]*", last)))
    assert len(shown) + len(pointed) == children and bool(pointed) == (children == 70)


def test_the_count_is_the_providers_and_not_the_estimate(whorl, model):
    def dense(step):
        return lambda asked: Reply(step.text, step.calls, step.finish, prompt_tokens=len(asked.raw) // 2)

    play(model, *(dense(run("print('[1,2],' * 300)" + " " * n)) for n in range(12)), "done")
    assert whorl("-p", "go").stdout == "done\n"
    assert summaries(model) and max(len(asked.raw) for asked in turns(model)) / 2 < 8000


def test_a_paste_larger_than_the_window_becomes_a_variable(whorl, model):
    play(model, "print(len(context))", "done")
    whorl("-p", "word " * 20_000)
    assert turns(model)[-1].last == "100000" and len(turns(model)[-1].raw) / 4 < 4000


def test_a_request_too_large_for_the_real_window_becomes_a_pointer(whorl, model):
    whorl.models({"id": "m", "contextWindow": 1_000_000})
    play(model, "print(len(history[0].text))", "done")
    script = model.otherwise
    model.otherwise = lambda asked: TOO_LONG if len(asked.raw) > 40_000 else script(asked)
    assert whorl("-p", "word " * 20_000 + "END").stdout == "done\n"
    assert "history[0], the latest: word" in turns(model)[-1].texts("user")[0]
    assert turns(model)[-1].last == "100003"


def test_the_preamble_is_frozen_again(whorl, model):
    play(model, "open('AGENTS.md', 'w').write('Use ' + 'tabs.')", "print(1)", "compact.run()", "done")
    whorl("-p", "go")
    assert ["Use tabs." in asked.texts("system")[0] for asked in turns(model)] == [False] * 3 + [True]


@pytest.mark.parametrize("total", [20, pytest.param(50, marks=pytest.mark.slow)])
def test_many_compactions_with_a_kernel_kill_after_every_ten_lose_nothing(whorl, model, total):
    first = 'First: keep\n\tevery é, "quote" and <tag> of this.'
    steps = [run("import pandas as pd; frame = pd.DataFrame({'a': [1, 2, 39]}); print('first', 'output')")]
    kills, last = [], run("print(frame.a.sum(), repr(history[2].text), compact.status()['compactions'])")

    def turn(asked):
        compactions = len(whorl.entries("compacted"))
        if compactions // 10 > len(kills):
            kills.append(compactions)
            return run("import os, signal; os.kill(os.getpid(), signal.SIGKILL)")
        if compactions < total:
            return run(f"print('{len(model.requests):04} ' * 2500)")
        return "done" if asked.last.startswith("42") or "Error" in asked.last else last

    model.script(*steps)
    model.otherwise = lambda asked: "Notes." if asked.purpose == "summary" else turn(asked)
    assert whorl("-p", first).stdout == "done\n"
    assert [entry.get("status") for entry in whorl.entries("cell_result")].count("died") == total // 10
    assert turns(model)[-1].texts("user")[0] == first
    assert turns(model)[-1].last in (f"42 'first output' {total}", f"42 'first output' {total + 1}")


@pytest.mark.parametrize("finish", ["length", "pause_turn"])
@pytest.mark.parametrize("command", ["/compact", "/tree 0 summary"])
def test_a_cut_summary_is_continued(whorl, model, command, finish):
    model.script(run(BULK % 1), "done", Reply("Never touch the", finish=finish), " live database.", "next")
    assert whorl("-p", "go", command, "more").returncode == 0
    assert b"Never touch the live database." in turns(model)[-1].raw


def test_a_summary_that_stays_cut_is_marked_and_gets_an_outline(whorl, model):
    play(model, BULK % 1, "done", summary=Reply("And then ", finish="length"))
    assert "stayed cut off" in whorl("-p", "go", "/compact").stderr
    summary = whorl.entries("compacted")[0]["summary"]
    assert summary.startswith("And then") and "cut off here" in summary and BULK % 1 in summary


def test_a_summary_that_a_filter_stops_is_not_used(whorl, model):
    play(model, BULK % 1, "done", summary=Reply("Half a", finish="content_filter"))
    assert "An outline stands in" in whorl("-p", "go", "/compact").stderr
    assert "Half a" not in whorl.entries("compacted")[0]["summary"]


def test_an_answer_that_is_compacted_away_in_mid_sentence_can_still_be_finished(whorl, model):
    start = " ".join(map(str, range(6000))) + " and last for"
    play(model, Reply(start, finish="length"), "ty-two.")
    assert whorl("-p", "go").stdout == f"{start}ty-two.\n"
    assert "cut off here" in summaries(model)[-1].last
    assert b"5999 and last for" in turns(model)[-1].raw and b"100 101" not in turns(model)[-1].raw
