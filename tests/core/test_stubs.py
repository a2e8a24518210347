import ast
from pathlib import Path

import whorl
from whorl.client import methods


def test_a_request_names_only_the_arguments_that_were_given():
    request = methods.page("a.jsonl", limit=5)
    assert (request.name, request.arguments) == ("page", {"log": "a.jsonl", "limit": 5})
    assert request.is_for(methods.watch, methods.page)
    assert not request.is_for(methods.watch)


def test_every_stub_marks_a_method_so_that_mypy_compares_the_two():
    stubs, marked = set(), set()
    for path in Path(whorl.__file__).parent.rglob("*.py"):
        text = path.read_text()
        if "@stub(" not in text and "@command(" not in text:
            continue
        for node in ast.walk(ast.parse(text)):
            match getattr(node, "decorator_list", None):
                case [ast.Call(func=ast.Name("stub"))]:
                    stubs.add(node.name)
                case [ast.Call(func=ast.Name("command"), args=[ast.Attribute(attr=name) | ast.Name(name)])]:
                    marked.add(name)
    assert stubs == marked != set()
