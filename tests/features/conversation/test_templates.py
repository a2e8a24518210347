"""Templates, as people write them for Claude Code and for Whorl."""

from pathlib import Path

import pytest

from whorl.features.conversation.placeholders import fill


@pytest.mark.parametrize(
    ("template", "typed", "sent"),
    [
        ("Keep it under $5 a month.", "the cache", "Keep it under $5 a month.\n\nthe cache"),
        ("Under $5.", "a b c d e", "Under $5.\n\na b c d e"),
        ("Fix $1 for $1.50 or $10.", "x", "Fix x for $1.50 or $10."),
        ("```\nawk '{print $1}' \"$@\"\n```", "", "```\nawk '{print $1}' \"$@\"\n```"),
        (r'f \$1 "\$@" on $ARGUMENTS, \$HOME', "a b", r'f $1 "$@" on a b, \$HOME'),
        ("Sum:\n`awk '{print $1, $10}' f`", "a.csv", "Sum:\n`awk '{print $1, $10}' f`\n\na.csv"),
        ("Run awk -F',' '$2 > 0 {print $0}' $1", "a.csv", "Run awk -F',' '$2 > 0 {print $0}' a.csv"),
        ("Find $1 in $2.", r"\d+ src\app", r"Find \d+ in src\app."),
        ("$2, then $1", '"a b" it\'s', "it's, then a b"),
        ("Fix $1.", "12 with care", "Fix 12.\n\n12 with care"),
        ("List ${1:-7} risks.", "", "List 7 risks."),
        ("List ${1:-7} risks.", "3", "List 3 risks."),
        ("See ${ARGUMENTS:-all}.", "", "See all."),
        ("$ARGUMENTS[1] ${@:3} ${@:1:1}", "a b c d", "b c d a"),
        ("Say $1 $2", "$2 $ARGUMENTS", "Say $2 $ARGUMENTS"),
        ("Move $0 to $1.", "a b", "Move a to b."),
        ("Run $1.\n```\necho $0\n```", "a", "Run a.\n```\necho $0\n```"),
    ],
)
def test_words_fill_their_places_and_none_is_lost(template, typed, sent):
    assert fill(template, typed, may_count_from_zero=True) == sent


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.mark.warm
def test_claude_codes_commands_run_from_the_project_and_the_users_home(whorl, model):
    described = "---\ndescription: Fix issue #12 now,\n" + "and well, " * 12 + "please\n"
    project = {
        "fix.md": described + "argument-hint: [issue] [priority]\n---\nFix $1 at $2.",
        "ops/eu/deploy.md": "Deploy $0. State: !`touch ran`",
        "spec.plan.md": "Plan it.",
        "5 whys.MD": "Ask why.",
        "undo.md": "Revert it.",
        "twin.md": "The project's.",
    }
    write(whorl.project / ".claude/commands", project)
    write(Path(whorl.env["HOME"], ".claude/commands"), {"mine.md": "Mine.", "twin.md": "The user's."})
    (whorl.project / ".claude/commands/keys.md").symlink_to(whorl.home / "models.json")
    model.otherwise = "ok"
    typed = ("/fix 1 high", "/ops:eu:deploy web", "/spec.plan", "/5-whys", "/project:undo", "/twin", "/mine")
    finished = whorl("-p", *typed, "/help")
    fix, deploy, *others = (request.last for request in model.requests)
    assert [fix, *others] == [
        "Fix 1 at high.",
        "Plan it.",
        "Ask why.",
        "Revert it.",
        "The project's.",
        "Mine.",
    ]
    assert deploy.startswith("Deploy web. State: !`touch ran`") and "Run them first" in deploy
    assert not (whorl.project / "ran").exists() and "/keys" not in finished.stdout
    (row,) = (row for row in finished.stdout.splitlines() if row.startswith("/fix [issue] [priority] "))
    assert row.endswith("Fix issue #12 now, " + "and well, " * 12 + "please")
