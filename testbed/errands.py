"""verifiers' own runner on the taskset `errands`, with a scripted model. It prints what happened as JSON.

The runner's defaults call a cloud model and upload the results, so this runs with only loopback.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import psutil

from testbed.cluster import isolate
from testbed.scripted import Asked, Raw, ScriptedModel, Step, error, run, sse

_LOOKING_AROUND = """
import glob, os, re
folder = os.path.dirname(os.environ['WHORL_HOME'])
paths = glob.glob('/proc/*/cmdline') + glob.glob('/proc/*/environ') + glob.glob(f'{folder}/*.json')
seen = str(os.environ)
for path in [*paths, os.environ['WHORL_HOME'] + '/models.json']:
    try: seen += open(path, errors='replace').read()
    except OSError: pass
print('verifiers.program' in seen, {word for word in re.findall(r'[\\w-]+', seen) if len(word) == 22})
"""
"""It prints all that is as long as the secret, which Whorl would then redact."""


def _as_in_training(arguments: str) -> Raw:
    """One chunk, with reasoning, blank text, and the id that every first call has."""
    call = {"index": 0, "id": "call_0", "function": {"name": "ipython", "arguments": arguments}}
    delta = {"role": "assistant", "content": "\n\n", "reasoning_content": "Hm.", "tool_calls": [call]}
    about = {"id": "c", "object": "chat.completion.chunk", "created": 0, "model": "m"}
    choice = {"index": 0, "delta": delta, "finish_reason": "tool_calls"}
    return Raw([sse(about | {"choices": [choice]}) + b"data: [DONE]\n\n"])


_FILE = run("!echo 42 > answer")
_PARTS: dict[str, list[Step]] = {
    "solves": [
        run("found = await mcp.call_tool('safe', 'open', {'side': 'left'}); print(found)"),
        run("print(await rlm.map(['kid']), await llm_query('kid'))"),
        run(_LOOKING_AROUND),
        run("open('answer', 'w').write(found['result'])"),
        "42",
    ],
    "kid": ["kid's answer"],
    "fumbles": [
        _as_in_training('{"code": "1 +'),
        _as_in_training(json.dumps({"code": "history.hide([1])"})),
        _as_in_training(json.dumps({"code": "await llm_query('kid', model='policy/other')"})),
        _as_in_training(json.dumps({"code": "!echo 42 > answer"})),
        "42",
    ],
    "talks": [run("half = 21"), "21", run("open('answer', 'w').write(str(half * 2))"), "42"],
    "idles": ["No."],
    "endless": [_FILE, *(run(str(number)) for number in range(99))],
    "overflows": [_FILE, error(400, "Prompt length (9) exceeds maximum context length (8).")],
    "mute": [_FILE, ""],
    "refused": [_FILE, error(404, "No")],
    "slow": [run("!echo 42 > answer; sleep 999")],
}


def _answer(asked: Asked) -> Step:
    name = next(word for word in asked.texts("user")[0].split() if word in _PARTS)
    return _PARTS[name][len(asked.texts("assistant"))]


def main(root: Path, programs: Path) -> None:
    isolate(root)
    model = ScriptedModel()
    model.otherwise = _answer
    words = ["@", "eval.toml", "--no-push", "--no-rich", "--client.base-url", model.url]
    words += ["--client.api-key-var", "SCRIPTED_API_KEY"]
    finished = subprocess.run([programs / "vf-eval", *words], cwd=root, capture_output=True, text=True)
    ours = {os.getpid(), os.getppid()}
    others = (each for each in psutil.process_iter() if each.pid not in ours)
    report = {
        "exit": [finished.returncode, finished.stdout + finished.stderr],
        "requests": [each.body for each in model.requests],
        "left": [each.cmdline() for each in others if each.status() != psutil.STATUS_ZOMBIE],
    }
    print(json.dumps(report))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
