"""Context windows, prices, the cost of calls, and `whorl model list`."""

import json
import shutil
from datetime import UTC, datetime

import genai_prices
import pytest
from genai_prices.data_snapshot import get_snapshot

from whorl.core.errors import UsageError
from whorl.core.messages import Usage
from whorl.models.prices import price_book
from whorl.models.providers import presets

KEY = "made-up-key-0123456789"


@pytest.mark.parametrize("table", sorted({each.prices for each in presets().values() if each.prices}))
def test_the_cached_tables_price_calls_as_the_library_does(price_cache, table):
    book, compared = price_book(price_cache), 0
    [provider] = [each for each in get_snapshot().providers if each.id == table]
    small, large = Usage(1000, 200, 30_000, 4000), Usage(1000, 200, 300_000, 4000)
    moments = (datetime(2026, 12, 1, 2, tzinfo=UTC), datetime(2026, 3, 1, 12, tzinfo=UTC))
    calls = [(usage, moment) for usage in (small, large) for moment in moments]
    for model_id in [model.id for model in book.models(table) if model.is_current][-150:]:
        listed = book.find(table, model_id)
        theirs = provider.find_model(model_id)
        assert listed.context_window == theirs.context_window
        for usage, moment in calls:
            if getattr(theirs.get_prices(moment), "requests_kcount", None):
                continue
            counts = {"cache_read_tokens": usage.cache_read, "cache_write_tokens": usage.cache_write}
            used = genai_prices.Usage(input_tokens=usage.prompt, output_tokens=usage.output, **counts)
            cost = theirs.calc_price(used, provider, genai_request_timestamp=moment).total_price
            assert listed.price(moment.timestamp()).of(usage) == pytest.approx(float(cost)), model_id
            compared += 1
    assert compared >= 10


def test_a_calls_cost_is_logged_with_its_cache_reads_and_writes(whorl, model):
    whorl.env |= {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": model.url}
    assert whorl("-p", "--model", "anthropic/claude-sonnet-4-5-20250929", "hi").stdout == "hello\n"
    cost = (1000 * 3 + 100 * 15 + 20_000 * 0.3 + 3000 * 3.75) / 1e6
    assert [entry["cost"] for entry in whorl.entries() if "cost" in entry] == [pytest.approx(cost)]


def test_an_unlisted_model_works_and_its_cost_is_unknown(whorl, model):
    whorl.env |= {"GROQ_API_KEY": KEY, "GROQ_BASE_URL": model.url}
    shown = whorl("-p", "--model", "groq/brand/new", "hi", "/usage").stdout
    assert model.requests[0].body["model"] == "brand/new" and "cost unknown" in shown


async def test_models_json_sets_a_price_or_borrows_a_table(caller, describe, model):
    cost = {"input": 1, "output": 2, "tiers": [{"above": 20_000, "input": 10, "output": 20, "cacheRead": 1}]}
    models = [{"id": "claude-sonnet-4-5", "cost": cost}]
    describe(
        mine={"baseUrl": model.url, "api": "anthropic-messages", "prices": "anthropic", "models": models}
    )
    user = caller()
    assert (await user.ask()).cost == pytest.approx((4000 * 10 + 100 * 20 + 20_000) / 1e6)
    assert (await user.ask("mine/claude-haiku-4-5")).cost == pytest.approx((1000 + 500 + 2000 + 3750) / 1e6)
    assert user.catalog.window("mine/claude-sonnet-4-5") == 200_000


@pytest.mark.parametrize("rate", [-1, float("inf"), float("nan"), "free"])
async def test_a_price_must_be_an_amount(caller, whorl, rate):
    whorl.models({"id": "m", "cost": {"input": rate, "output": 1}})
    with pytest.raises(UsageError, match=r"models\[0\]\.cost\.input|line 1: (NaN|Infinity) is not"):
        caller()


async def test_a_known_address_brings_its_prices_and_a_plan_has_none(caller, describe):
    describe(fast={"baseUrl": "https://api.groq.com/openai/v1", "models": [{"id": "openai/gpt-oss-20b"}]})
    [offer] = await caller().catalog.search("fast/")
    assert offer.context_window == 131_072 and offer.price.output > 0
    assert [each.price for each in await caller().catalog.search("chatgpt/")] == [None]


async def test_a_bare_id_is_found_among_the_providers_that_have_a_key(caller):
    assert await caller(ANTHROPIC_API_KEY=KEY).choose("claude-haiku-4-5") == "anthropic/claude-haiku-4-5"
    with pytest.raises(UsageError, match="Cannot tell which model"):
        await caller(GROQ_API_KEY=KEY).choose("claude-haiku-4-5")


def test_the_list_shows_windows_and_prices_and_never_zero_for_unknown(whorl, model):
    whorl.models({"id": "haiku-4-5-tuned"})
    rows = [line.split() for line in whorl("model", "list", "HAIKU", "4-5").stdout.splitlines()]
    assert rows[1] == ["mine/haiku-4-5-tuned", *["unknown"] * 5]
    assert rows[2] == ["anthropic/claude-haiku-4-5", "200,000", "1", "5", "0.1", "1.25", "no", "key"]
    assert model.requests == []


def test_the_list_as_json_has_all_of_a_provider_that_is_ready(whorl, proxy):
    whorl.env |= proxy.env | {"OPENAI_API_KEY": KEY, "XAI_BASE_URL": "not an address"}
    offers = {offer["name"]: offer for offer in json.loads(whorl("model", "list", "--json").stdout)}
    assert offers["openai/gpt-4o"]["ready"] and offers["openai/gpt-4o"]["contextWindow"] == 128_000
    assert offers["openai/gpt-4o"]["price"] == {"input": 2.5, "output": 10, "cacheRead": 1.25}
    assert [name for name in offers if "whisper" in name or "embedding" in name] == []
    assert sum(name.startswith("anthropic/") for name in offers) == 1


def test_a_search_that_finds_nothing_says_that_any_id_works(whorl):
    finished = whorl("model", "list", "(no such")
    assert (finished.returncode, finished.stdout) == (0, "") and "still works" in finished.stderr


@pytest.mark.slow
def test_the_library_is_read_once_and_again_if_the_cache_is_damaged(whorl):
    [cached] = (whorl.home / "cache").glob("prices-*")
    before, whole = cached.stat().st_ino, cached.read_bytes()
    finished = whorl("model", "list", "gpt-4o", env=whorl.env | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert "whorl.models.prices" in finished.stderr and "genai_prices" not in finished.stderr
    assert cached.stat().st_ino == before
    cached.write_bytes(whole[:1000])
    assert whorl("model", "list", "gpt-4o").stdout == finished.stdout and cached.read_bytes() == whole


async def test_a_server_of_the_users_own_needs_no_tables(caller, whorl):
    shutil.rmtree(whorl.home / "cache")
    whorl.models({"id": "m"})
    assert (await caller().ask()).cost is None and not list(whorl.home.glob("cache/prices-*"))


@pytest.mark.parametrize(
    "name",
    ["groq/qwen/qwen3.6-27b", "openrouter/meta-llama/llama-4-maverick", "openrouter/google/gemma-3-27b-it"],
)
async def test_a_model_that_sees_gets_images_though_no_list_says_so(caller, name):
    assert caller().catalog.describe(name).sees


def test_a_recent_model_has_a_price(price_cache):
    assert "claude-opus-5-6" in [model.id for model in price_book(price_cache).models("anthropic")]
