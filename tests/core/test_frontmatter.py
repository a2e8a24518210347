from whorl.core import frontmatter


def test_tabs_around_a_value_are_dropped():
    fields, _ = frontmatter.parse("---\nname:\tlint\ndescription: Run ruff\t\n---\n", "SKILL.md")
    assert fields == {"name": "lint", "description": "Run ruff"}
