"""Damage to one line of a file costs that line, and damage to a cache costs only time."""

import msgspec
import pytest

from testbed import fuzz
from whorl.core.clock import Clock
from whorl.core.errors import UsageError
from whorl.core.home import Home
from whorl.core.log import forking, lines, paging, session_summary
from whorl.core.log.context import Context
from whorl.core.log.entries import Header, Input, Opened, Reply, Rewound
from whorl.core.log.spend import Spend
from whorl.core.log.store import Log
from whorl.core.messages import AssistantMessage, Text, Usage, text_of
from whorl.features.exchange.importing import import_session
from whorl.features.learning.harness.edit_requests import EditRequest
from whorl.features.learning.harness.ledger import Ledger
from whorl.features.learning.harness.store import Harness
from whorl.server.host.feature_list import FEATURES

FOLDS = list(
    {
        Context,
        Spend,
        session_summary.SessionSummary,
        *(kind for feature in FEATURES for kind in feature.folds),
    }
)
WORDS = [f"word{number}" for number in range(12)]


def said(word):
    return Input((Text(word),))


def answered(word):
    return Reply(AssistantMessage((Text(word, {"id": 1}),)), model="m", usage=Usage(5, 1), cost=0.5)


def texts(log):
    return [text_of(message.content) for message in log.fold(Context).messages]


async def written(path, *entries):
    log = Log.create(path, Header(id="s", cwd="/", time=0), FOLDS)
    await log.commit(*entries)
    return log


@pytest.fixture
def path(tmp_path):
    return tmp_path / "s.jsonl"


@pytest.fixture(autouse=True)
def no_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: None)


@fuzz.rounds(80, 6000)
async def test_damage_to_one_line_of_a_log_loses_only_that_line(path, examples):
    await (await written(path, *(answered(w) if n % 2 else said(w) for n, w in enumerate(WORDS)))).close()
    sound = path.read_bytes().split(b"\n")

    async def attempt(rng):
        at = rng.randint(1, len(WORDS))
        path.write_bytes(b"\n".join([*sound[:at], fuzz.spoiled(sound[at], rng), *sound[at + 1 :]]))
        others = [*WORDS[: at - 1], *WORDS[at:], "new"]
        log = Log(path, FOLDS)
        await log.commit(said("new"))
        await log.close()
        (log.folder / "card.cache").unlink(missing_ok=True)
        assert session_summary.read(path).cursor == log.head
        with path.open("rb") as file:
            page = b"".join(paging.page(file.fileno(), log.size, None, 100))
        assert [word for word in others if f'"{word}"'.encode() not in page] == []
        for each in (path, copy := forking.fork(path, path.parent, 0)):
            log = Log(each, FOLDS)
            found = iter(texts(log))
            assert [word for word in others if word not in found] == []
            assert len(log.problems) <= 1 and len(list(log.entries())) >= len(others)
            await log.close()
        copy.unlink()

    await examples.check_async(attempt)


@fuzz.rounds(100, 5000)
def test_a_damaged_header_is_read_or_refused_in_words(path, examples):
    def attempt(rng):
        path.write_bytes(fuzz.spoiled(lines.encode(Header(id="s", cwd="/", time=0)), rng))
        try:
            assert lines.read_header(path).id
        except UsageError as error:
            assert str(path) in str(error)

    examples.check(attempt)


@pytest.mark.parametrize(
    ("old", "new"), [(b'"id":4', b'"id":94'), (b'"id":4', b'"id":5'), (b'"id":4', b'"id":1' + b"0" * 30)]
)
async def test_a_line_whose_id_has_grown_does_not_take_the_later_ones_with_it(path, old, new):
    await (await written(path, *map(said, WORDS))).close()
    path.write_bytes(path.read_bytes().replace(old, new))
    log = Log(path, FOLDS)
    assert texts(log) == WORDS[:3] + WORDS[4:]
    assert log.problems == [f"Line 5 of {path} is damaged and was skipped."]
    await log.close()


async def test_a_lost_parent_does_not_cut_the_history_off_and_a_real_branch_still_does(path):
    log = await written(path, *map(said, "abcd"))
    await log.branch_from(3, Rewound(log.head), said("e"))
    await log.close()
    path.write_bytes(path.read_bytes().replace(b'"parent":2', b'"parenu":2'))
    log = Log(path, FOLDS)
    assert texts(log) == list("abce")
    await log.close()


async def test_a_number_that_no_cache_can_hold_does_not_stop_the_log(path):
    log = await written(
        path, Reply(AssistantMessage((Text("a", {"n": 10**30}),)), model="m", usage=Usage(10**30))
    )
    await log.commit(said("x" * (2 << 20)))
    await log.commit(said("b"))
    await log.close()
    log = Log(path, FOLDS)
    assert texts(log)[::2] == ["a", "b"]
    assert session_summary.read(path).spend.own.usage.input == 10**30
    await log.close()


async def test_half_a_character_is_logged_as_a_replacement(path):
    log = await written(path, said("a\ud83d"))
    assert texts(log) == ["a\ufffd"] and [*log.entries()][-1].content == (Text("a\ufffd"),)
    await log.close()


@fuzz.rounds(25, 1500)
async def test_a_damaged_cache_changes_nothing(path, examples):
    log = await written(path, *map(answered, WORDS), Opened({"bulk": "x" * (1 << 20)}), Opened({"bulk": ""}))
    await log.close()
    expected = session_summary.read(path)
    caches = {each: each.read_bytes() for each in log.folder.glob("*.cache")}
    assert len(caches) == 2

    async def attempt(rng):
        for cache, sound in caches.items():
            cache.write_bytes(fuzz.damaged(sound, rng))
        again = Log(path, FOLDS)
        assert (again.head, again.problems, session_summary.read(path)) == (log.head, [], expected)
        assert [again.fold(kind) for kind in (Context, Spend)] == [log.fold(Context), log.fold(Spend)]
        await again.close()

    await examples.check_async(attempt)


def harness(path):
    return Harness([Ledger(path, "global", "global")], Clock()).refresh()


def teach(store, *words):
    store.commit(
        [EditRequest("create", "memory", "global", w, {"title": w, "content": w}) for w in words], "test", "a"
    )


@fuzz.rounds(80, 6000)
def test_damage_to_one_line_of_a_ledger_loses_only_that_line(path, examples):
    for word in WORDS[:4]:
        teach(harness(path), word)
    sound = path.read_bytes().split(b"\n")

    def attempt(rng):
        at = rng.randint(1, 4)
        path.write_bytes(b"\n".join([*sound[:at], fuzz.spoiled(sound[at], rng), *sound[at + 1 :]]))
        teach(harness(path), "new")
        store, others = harness(path), {*WORDS[: at - 1], *WORDS[at:4], "new"}
        assert others <= {each.content for each in store.ranked("word1 new").entries(None)}
        assert others <= {each.change.edit.key.partition("/")[2] for each in store.history()}

    examples.check(attempt)


@fuzz.rounds(25, 2000)
def test_a_damaged_catalogue_changes_nothing(path, examples):
    teach(harness(path), *(f"word{number}" for number in range(70)))
    sound, expected = path.with_suffix(".cache").read_bytes(), harness(path).ranked("word7").entries(None)

    def attempt(rng):
        path.with_suffix(".cache").write_bytes(fuzz.damaged(sound, rng))
        assert harness(path).ranked("word7").entries(None) == expected

    examples.check(attempt)


def foreign(*bodies):
    when = "2025-03-01T10:00:00.000Z"
    entries = [
        {"id": f"e{n}", "parentId": f"e{n - 1}" if n else None, "timestamp": when} | body
        for n, body in enumerate(bodies)
    ]
    return [
        fuzz.dumps(each)
        for each in ({"type": "session", "version": 3, "id": "s", "cwd": "/", "timestamp": when}, *entries)
    ]


def message(role, **fields):
    return {"type": "message", "message": {"role": role, **fields}}


def imported(folder, rows):
    (source := folder / "pi.jsonl").write_bytes(b"\n".join(rows))
    return import_session(source, folder / "sessions", Home(folder / "home"), {})


@fuzz.rounds(60, 5000)
async def test_a_damaged_session_is_imported_without_its_bad_line_or_refused_in_words(tmp_path, examples):
    call = {"type": "toolCall", "id": "c", "name": "ipython", "arguments": {"code": "1"}}
    sound = foreign(
        message("user", content="word0"),
        message(
            "assistant",
            content=[{"type": "text", "text": "word1"}, call],
            usage={"input": 1, "cost": {"total": 1}},
        ),
        message(
            "toolResult",
            toolCallId="c",
            content=[{"type": "text", "text": "word2"}],
            details={"durationMs": 5},
        ),
        message("bashExecution", command="word3", output="", exitCode=1),
        {"type": "compaction", "summary": "word4", "firstKeptEntryId": "e1"},
        {"type": "label", "targetId": "e1", "label": "word5"},
        {"type": "session_info", "name": "word6"},
    )

    async def attempt(rng):
        at = rng.randrange(len(sound))
        try:
            made = imported(tmp_path, [*sound[:at], fuzz.spoiled(sound[at], rng), *sound[at + 1 :]])
        except UsageError as error:
            assert at == 0 and "pi.jsonl" in str(error)
            return
        log = Log(made.log, FOLDS)
        await log.close()
        kept = made.log.read_text()
        made.log.unlink()
        assert log.problems == [] and msgspec.json.encode(made.remarks)
        assert len([word for word in WORDS[:5] if word not in kept]) <= 1

    await examples.check_async(attempt)
