"""A real model, SmolLM2-135M, through the real command. It proves plumbing: the model solves nothing."""

from pathlib import Path

import pytest

from testbed.scratch import download_variables, eventually

TEST_CACHE = Path(__file__).parents[2] / ".tools" / "test-cache"


@pytest.fixture(autouse=True)
def weights(whorl):
    (TEST_CACHE / "models").mkdir(parents=True, exist_ok=True)
    (whorl.home / "weights").symlink_to(TEST_CACHE / "models")
    whorl.go_online()
    whorl.env |= download_variables()
    whorl.env["HF_HUB_CACHE"] = str(TEST_CACHE / "hub")
    whorl.env["OMP_THREAD_LIMIT"] = "1"  # threads that spin for each other crawl on a busy machine


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_queries_map_over_a_context_on_the_embedded_model(whorl):
    (whorl.project / "countries").write_text("France\nJapan\n")
    prompts = "[f'What is the capital of {each}?' for each in context.split()]"
    cell = f"[type(a).__name__ for a in await llm_query_batched({prompts}, 'local/HuggingFaceTB/SmolLM2-135M-Instruct')]"
    assert whorl.cells(cell, flags=("--context", "countries")) == ["['str', 'str']"]
    assert all(
        call["model"].startswith("local/") and call["usage"]["output"] for call in whorl.entries("call")
    )


@pytest.mark.timeout(600)
@pytest.mark.slow
def test_the_embedded_model_runs_a_cell(whorl):
    (whorl.home / "models.json").unlink()
    task = "Run this:\n```python\nprint(1234 * 5678)\n```"

    whorl.env["LLAMA_ARG_CTX_SIZE"] = "1024"  # which bounds its rambling

    def ended():
        replies = whorl.entries("reply") + whorl.entries("failure")
        return replies and whorl.json("list")[0]["state"] == "idle"

    def runs_a_cell():
        session = whorl.detach("--model", "local/HuggingFaceTB/SmolLM2-135M-Instruct", task)
        eventually(lambda: whorl.entries("cell_result") or ended(), 500)
        whorl("stop", session)
        return whorl.entries("cell_result")

    # Sampling is not repeatable, and the model sometimes only talks.
    assert any(runs_a_cell() for _ in range(8))
    reply = whorl.entries("reply")[0]
    assert reply["cost"] == 0 and reply["usage"]["output"] > 0 and "estimated" not in reply["usage"]
