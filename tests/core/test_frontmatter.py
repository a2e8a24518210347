import pytest
import yaml

from whorl.core import frontmatter
from whorl.core.errors import UsageError


@pytest.mark.parametrize(
    ("typed", "fields"),
    [
        ("name:\tlint\ndescription: Run ruff\t", {"name": "lint", "description": "Run ruff"}),
        ("argument-hint: [issue] [priority]", {"argument-hint": "[issue] [priority]"}),
        ("description: Review a\nchange\nmodel: opus # best", {"description": "Review a change", "model": "opus"}),
        ("description: Use when: a\n  change", {"description": "Use when: a change"}),
        ("description:\n  Use when: a change", {"description": "Use when: a change"}),
        ('description: "Quick" review', {"description": '"Quick" review'}),
        ("description: Fix #12 now\nargument-hint: [n]", {"description": "Fix #12 now", "argument-hint": "[n]"}),
        ("description: See\nhttps://a.example\n# model: x", {"description": "See https://a.example"}),
        ("# Mine\nName:a\nTools : [Read, Grep]", {"name": "a", "tools": ["Read", "Grep"]}),
        ("  name: a\n  tools:\n  - Read", {"name": "a", "tools": ["Read"]}),
        ("description: |\n  One.\n  two: 2\nglobs: *.py", {"description": "One.\ntwo: 2\n", "globs": "*.py"}),
    ],
)  # fmt: skip
def test_fields_are_read_as_people_type_them(typed, fields):
    assert frontmatter.parse(f"---\n{typed}\n---\nBody", "a.md") == (fields, "Body")


def test_plain_fields_and_known_ones_need_no_yaml_parser(monkeypatch):
    quoted = '---\nname: "seen before"\n---\n'
    frontmatter.parse(quoted, "a.md")
    monkeypatch.delattr(yaml, "BaseLoader")
    assert frontmatter.parse(quoted, "a.md")[0] == {"name": "seen before"}
    assert frontmatter.parse("---\nname: never seen\n---\n", "a.md")[0] == {"name": "never seen"}


@pytest.mark.parametrize(
    "text", ["---\n# Title\nDo it.\n\nNote: soon.", "---\nRead this first.\n---\nDo it."]
)
def test_a_horizontal_rule_at_the_top_is_no_front_matter(text):
    assert frontmatter.parse(text, "a.md") == ({}, text)


def test_fields_with_no_closing_line_are_refused():
    with pytest.raises(UsageError, match="no closing"):
        frontmatter.parse("---\n# mine\ntools: Read\nDo it.", "a.md")
