"""A server that drops part of a long prompt, as Ollama does, never gets its reply used."""

import json
import re

import pytest

from testbed.caller import as_json
from testbed.scripted import Reply, run

pytestmark = pytest.mark.warm


class Ollama:
    """Drops the oldest messages, and then clips the last, as Ollama 0.24 was seen to. A digit is a token."""

    def __init__(self, whorl, window=4096):
        self.window, self.is_loaded, self.replies, self.cut = window, False, [], []
        self.reported = lambda tokens: tokens
        whorl.env["OLLAMA_HOST"] = whorl.model.url
        whorl.model.otherwise = self.chat
        whorl.model.pages = {
            "/v1/models": {"data": [{"id": "m:latest"}]},
            "/api/show": {"capabilities": ["completion", "tools"]},
            "/api/ps": self.running,
            "/api/chat": self.check,
        }

    def running(self, _):
        return {"models": [{"name": "m:latest", "context_length": self.window}] * self.is_loaded}

    def check(self, asked):
        if tokens(asked.body["messages"]) > self.window and asked.body["truncate"] is False:
            return as_json({"error": "the input length exceeds the context length"}, 400)
        return {"done": True}

    def chat(self, asked):
        self.is_loaded = True
        messages = asked.body["messages"]
        is_cut = tokens(messages) > self.window
        self.cut.append(is_cut)
        while tokens(messages) > self.window and len(messages) > 2:
            del messages[1]
        is_whole_turn = asked.purpose == "turn" and not is_cut
        reply = self.replies.pop(0) if is_whole_turn else Reply("misled" if is_cut else "Notes.")
        reply.prompt_tokens = self.reported(min(self.window, tokens(messages)))
        return reply


def tokens(messages):
    return sum(len(re.findall(r"[a-zA-Z]+|\S", message["content"] or "")) for message in messages)


def ask(whorl, *messages):
    return whorl("-p", "--model", "ollama/m", *messages)


def test_a_loaded_models_window_is_kept_to_and_the_user_hears_how_to_widen_it(whorl):
    server = Ollama(whorl)
    server.is_loaded = True
    server.replies = [*(run(f"print('word{turn} and ' * 200)") for turn in range(8)), Reply("done")]
    finished = ask(whorl, "go")
    assert finished.stdout == "done\n" and not any(server.cut) and whorl.entries("outputs_replaced")
    assert finished.stderr.count("OLLAMA_CONTEXT_LENGTH") == 1 and "4,096 tokens" in finished.stderr


@pytest.mark.parametrize("has_check", [True, False])
def test_a_prompt_that_is_clipped_before_the_window_is_known_is_sent_again_smaller(whorl, model, has_check):
    server = Ollama(whorl)
    if not has_check:
        model.pages["/api/chat"] = {"done": True}
    server.replies = [Reply("done")]
    finished = ask(whorl, "word " * 6000)
    assert (finished.stdout, server.cut[0], server.cut[-1]) == ("done\n", True, False)
    assert "dropped part of a prompt" in finished.stderr and "OLLAMA_CONTEXT_LENGTH" in finished.stderr
    assert "misled" not in json.dumps(whorl.entries("reply"))


def test_a_dropped_message_is_noticed_although_the_count_is_above_the_estimate(whorl):
    server = Ollama(whorl)
    server.is_loaded = True
    server.replies = [Reply("first"), Reply("done")]
    finished = ask(whorl, "word " * 1000, "7" * 2300)
    assert finished.stdout.endswith("done\n") and any(server.cut)
    assert [entry["fault"]["kind"] for entry in whorl.entries("failure")] == ["overflow"]


def test_a_count_that_leaves_out_cached_tokens_is_no_alarm(whorl):
    server = Ollama(whorl, window=32_768)
    server.reported = lambda _: 12
    server.replies = [run("print(' ' * 3000, 'word ' * 1000)"), Reply("done")]
    finished = ask(whorl, "go")
    assert finished.stdout == "done\n" and not whorl.entries("failure") and "OLLAMA" not in finished.stderr


def test_turns_that_plainly_fit_ask_nothing_more(whorl, model):
    server = Ollama(whorl, window=32_768)
    server.is_loaded = True
    server.replies = [run("1"), run("2"), Reply("done")]
    assert ask(whorl, "go").stdout == "done\n"
    assert [asked.path for asked in model.lookups if asked.time > model.requests[0].time] == []
