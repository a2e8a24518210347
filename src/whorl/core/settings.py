"""Settings: the defaults, then the home's file, then the project's, then flags."""

import json
import re
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from whorl.core import hook_settings, jsonfile, mcp_servers, trust
from whorl.core.home import Home, project_root
from whorl.core.hosts import package_settings
from whorl.core.messages import Thinking
from whorl.core.secrets import notify_urls

Seconds = Annotated[float, Meta(gt=0, le=1e9)]
Names = tuple[Annotated[str, Meta(pattern=r"^[^\x00]+$")], ...]

Positive = Annotated[int, Meta(ge=1, le=10**15)]
Words = Annotated[str, Meta(pattern=r"\S")]
MOST_ATTEMPTS = 16

ADDED_UP = ("protect", "rules", "deny", "notify")
"""The lists that each layer adds to. A later layer cannot take an item away."""


class Settings(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    """Every setting, with its default. docs/using/settings.md describes them."""

    default_provider: str | None = None
    default_model: str | None = None
    default_thinking_level: Thinking | None = None
    fallback_model: str | None = None
    max_outage: Annotated[float, Meta(ge=0, le=1e9)] | None = None
    repeat_limit: Annotated[int, Meta(ge=0)] = 20
    max_depth: Annotated[int, Meta(ge=0, le=16)] = 2
    max_model_calls: Annotated[int, Meta(ge=1)] = 32
    max_kernels: Annotated[int, Meta(ge=1)] = 32
    max_cost: Annotated[float, Meta(gt=0, le=1e9)] | None = None
    autonomous: bool = False
    autonomous_gates: tuple[Words, ...] = ()
    autonomous_gate_retries: Annotated[int, Meta(ge=0)] = 8
    autonomous_gate_timeout_ms: Positive = 900_000
    autonomous_max_continuations: Annotated[int, Meta(ge=0)] = 50
    autonomous_max_turns: Positive = 1000
    autonomous_max_tokens: Positive = 20_000_000
    autonomous_timeout_ms: Positive = 8 * 3_600_000
    autonomous_attempts_after: Positive | None = None
    autonomous_attempts: Annotated[int, Meta(ge=1, le=MOST_ATTEMPTS)] = 4
    attempts_score: Words | None = None
    attempts_models: tuple[Words, ...] = ()
    attempts_hints: tuple[Words, ...] = ()
    attempts_rounds_kept: Annotated[int, Meta(ge=1, le=10)] = 2
    allow_test_changes: bool = False
    protect: tuple[Words, ...] = ()
    rules: tuple[Words, ...] = ()
    deny: tuple[Words, ...] = ()
    compact_at: Annotated[float, Meta(ge=0.05, le=1)] = 0.8
    compact_before_higher_rates: bool = True
    replace_old_outputs: bool = True
    keep_cache_alive: bool = True
    append_system_prompt: str = ""
    context_files: bool = True
    cell_timeout: Seconds = 600
    memory_limit: Annotated[int, Meta(ge=0, le=10**9)] | None = None
    output_limit: Annotated[int, Meta(ge=1000, le=128_000)] = 16_000
    inline_limit: Annotated[int, Meta(ge=0)] = 20_000
    job_grace: Annotated[float, Meta(ge=0, le=1e9)] = 120
    checkpoints: bool = True
    checkpoint_file_size: Annotated[float, Meta(gt=0, le=1e9)] = 10
    checkpoint_size: Annotated[float, Meta(gt=0, le=1e9)] = 500
    checkpoint_store_size: Annotated[float, Meta(gt=0, le=1e9)] = 10_000
    checkpoint_files: Annotated[int, Meta(ge=1)] = 100_000
    checkpoint_timeout: Seconds = 60
    checkpoint_days: Annotated[float, Meta(gt=0, le=1e9)] = 30
    checkpoints_kept: Annotated[int, Meta(ge=2)] = 500
    gated_runs_kept: Annotated[int, Meta(ge=0)] = 100
    stream_idle_timeout: Seconds = 300
    snapshot_patience: Seconds = 10
    variable_history: Annotated[int, Meta(ge=0)] = 2000
    eviction_threshold: Annotated[int, Meta(ge=0)] = 2000
    sandbox: Literal["workspace", "read-only", "off"] = "workspace"
    allow_write: Names = ()
    allow_read: Names = ()
    pass_env: Names = ()
    network: bool | Literal["allow-list"] = "allow-list"
    allow_hosts: Names = ()
    harness_budget: Annotated[int, Meta(ge=0)] = 12_000
    negative_lesson_days: Annotated[float, Meta(gt=0, le=1e6)] = 30
    require_check: bool = False
    auto_refine: bool = True
    refine_cooldown: Annotated[float, Meta(ge=0, le=1e9)] = 1200
    skills: Names = ()
    discover_skills: bool = True
    web_search_provider: Literal["brave", "serper", "tavily", "searxng"] | None = None
    web_search_url: str | None = None
    web_fetch_url: Annotated[str, Meta(pattern=r"^https?://.*\{url\}")] | None = None
    hooks: hook_settings.ByEvent = {}
    disable_all_hooks: bool = False
    notify: tuple[Words, ...] = ()
    terminal_alerts: bool = True
    fork_kernels: bool = sys.platform != "darwin"

    def __post_init__(self) -> None:
        for pattern in self.deny:
            try:
                re.compile(pattern)
            except (re.error, OverflowError, RecursionError) as error:
                raise ValueError(f"deny {pattern!r} is not a regular expression: {error}") from None


def combine(earlier: Mapping[str, Any], later: Mapping[str, Any]) -> dict[str, Any]:
    """Lay one layer of settings over another."""
    added: dict[str, Any] = {
        key: list(dict.fromkeys((*earlier[key], *later[key])))
        for key in ADDED_UP
        if key in earlier and key in later
    }
    if "hooks" in earlier and "hooks" in later:
        added["hooks"] = _all_hooks(earlier["hooks"], later["hooks"])
    return {**earlier, **later, **added}


def _all_hooks(earlier: dict[str, Any], later: Any) -> Any:
    """Add one layer's hooks to another's. A wrong shape is kept, for the check that follows to name."""
    if not (isinstance(later, dict) and all(isinstance(groups, list) for groups in later.values())):
        return later
    merged = dict(earlier)
    for event, groups in later.items():
        kept = earlier.get(event, [])
        merged[event] = [*kept, *(group for group in groups if group not in kept)]
    return merged


def read(path: Path) -> dict[str, Any]:
    """Read and check one settings file."""
    layer = jsonfile.read_object(path)
    jsonfile.convert(layer, Settings, str(path))
    return layer


def asked_for(home: Home, root: Path, warn: Callable[[str], None] = lambda _: None) -> dict[str, Any]:
    """Return what the user would be agreeing to by trusting the project."""
    _, _, risky = _layers(home, root)
    hosts = package_settings.asked_for(root, warn)
    return risky | mcp_servers.asked_for(root, warn) | hook_settings.asked_for(root, warn) | hosts


def shown(key: str, value: Any) -> str:
    """Return a setting's value as JSON, for the user to read. Notification URLs are not shown whole."""
    return json.dumps(list(map(notify_urls.shown, value)) if key == "notify" else value, ensure_ascii=False)


def save(home: Home, key: str, value: Any) -> None:
    """Change one of the user's own settings. Raises `UsageError`, and writes nothing, if it is wrong."""
    jsonfile.convert(read(home.settings) | {key: value}, Settings, key)
    jsonfile.write_key(home.settings, key, value)


def load(
    home: Home, cwd: Path, flags: Mapping[str, Any], warn: Callable[[str], None] = lambda _: None
) -> Settings:
    """Return the settings for work in `cwd`, without those of the project that the user has not trusted."""
    root = project_root(cwd)
    own, project, risky = _layers(home, root)
    if risky and not trust.is_trusted(home, root, risky):
        ignored = f"{', '.join(risky)} in {trust.settings_of(root)}"
        warn(f"Ignoring {ignored} until you trust the project: run `whorl trust` there.")
        project = {key: value for key, value in project.items() if key not in risky}
    if "defaultModel" in project or "defaultProvider" in project:  # the two name one model together
        own = {key: value for key, value in own.items() if key not in ("defaultModel", "defaultProvider")}
    return jsonfile.convert(combine(combine(own, project), flags), Settings, "The command line")


def _layers(home: Home, root: Path) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
    """Return the user's settings, the project's, and those of the project's that need trust."""
    own = read(home.settings)
    path = trust.settings_of(root)
    project = {} if path == home.settings else read(path)
    risky = trust.needing_trust(home, root, project, jsonfile.convert(own, Settings, str(home.settings)))
    return own, project, risky
