import asyncio
import random

import pytest

from whorl.core.errors import UsageError
from whorl.core.log.context import Context
from whorl.core.log.entries import Entry, Header, Input, Notice, Rewound, Unknown
from whorl.core.log.fold import Fold
from whorl.core.log.store import Log
from whorl.core.messages import Text, text_of


class Counted(Fold):
    whole_file = True
    entries: int = 0

    def apply(self, entry: Entry) -> None:
        self.entries += 1


FOLDS = (Context, Counted)


def said(text):
    return Input((Text(text),))


def texts(log):
    return [text_of(message.content) for message in log.fold(Context).messages]


async def written(path, *words):
    log = Log.create(path, Header(id="s", cwd="/", time=0), FOLDS)
    await log.commit(*map(said, words))
    return log


@pytest.fixture
def path(tmp_path):
    return tmp_path / "s.jsonl"


async def test_a_log_cut_at_any_byte_opens_with_all_its_complete_entries(path):
    words = ["one", "zwei é\n\u2028", "三"]
    await (await written(path, *words)).close()
    data = path.read_bytes()
    header_end, *ends = [at for at, byte in enumerate(data) if byte == ord("\n")]
    for cut in range(header_end, len(data) + 1):
        path.write_bytes(data[:cut])
        expected = words[: sum(end <= cut for end in ends)]
        for word in ("resumed", "again"):
            log = Log(path, FOLDS)
            assert texts(log) == expected
            await log.commit(said(word))
            await log.close()
            expected.append(word)


async def test_a_damaged_line_is_named_and_the_rest_is_kept(path):
    await (await written(path, "a", "b", "c")).close()
    lines = path.read_bytes().split(b"\n")
    lines[2] = b"\0\xff garbage"
    path.write_bytes(b"\n".join(lines))
    log = Log(path, FOLDS)
    assert texts(log) == ["a", "c"]
    assert [entry.id for entry in log.branch()] == [1, 3]
    assert "Line 3" in log.problems[0]
    await log.close()
    assert b"garbage" in path.read_bytes()


async def test_unknown_kinds_keep_their_place_and_their_bytes(path):
    await (await written(path, "a")).close()
    line = b'{"type":"from_the_future","id":2,"parent":1,"what":[1]}'
    path.write_bytes(path.read_bytes() + line + b"\n")
    log = Log(path, FOLDS)
    (added,) = await log.commit(said("b"))
    assert (added.parent, log.problems, texts(log)) == (2, [], ["a", "b"])
    assert log.read(2) == Unknown("from_the_future", line, id=2, parent=1)
    await log.close()


async def test_context_follows_the_branch_and_whole_file_folds_do_not(path):
    rng = random.Random(7)
    log = await written(path, "root")
    branches = {1: ["root"]}
    for step in range(60):
        word = f"{step}" + "." * rng.choice((1, 200_000))  # some large enough to be cached
        parent = rng.choice(list(branches)) if rng.random() < 0.3 else log.head
        if parent != log.head:
            await log.branch_from(parent, Rewound(log.head))
        await log.commit(said(word))
        branches[log.head] = [*branches[parent], word]
        if rng.random() < 0.3:
            await log.close()
            if rng.random() < 0.3:
                (log.folder / "folds.cache").unlink(missing_ok=True)
            log = Log(path, FOLDS)
        assert texts(log) == branches[log.head]
        assert log.fold(Counted).entries == log.head
    await log.close()


async def test_a_cache_that_does_not_match_the_log_is_ignored(path):
    log = await written(path, "a", "x" * (2 << 20))
    await log.close()
    assert (log.folder / "folds.cache").exists()
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:2]))
    log = Log(path, FOLDS)
    assert texts(log) == ["a"]
    await log.close()


async def test_there_is_one_writer(path):
    log = await written(path)
    with pytest.raises(UsageError, match="in use by another"):
        Log(path)
    await log.close()
    await Log(path).close()


async def test_followers_hear_of_an_entry_only_once_it_is_in_the_file(path):
    log = await written(path)
    heard = []
    log.followers.append(lambda entry: heard.append(entry.text.encode() in path.read_bytes()))
    await asyncio.gather(*(log.commit(Notice("test", f"note {number}.")) for number in range(20)))
    assert heard == [True] * 20
    await log.close()


@pytest.mark.parametrize(
    ("first_line", "problem"),
    [
        (b"hello", "not a Whorl session"),
        (b"", "not a Whorl session"),
        (b'{"type":"session","version":99}', "later version"),
    ],
)
def test_a_file_that_is_not_ours_is_refused_and_left_alone(path, first_line, problem):
    path.write_bytes(first_line)
    with pytest.raises(UsageError, match=problem):
        Log(path)
    assert path.read_bytes() == first_line
