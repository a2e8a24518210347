"""The stub of the command behind the slash commands for MCP servers' prompts."""

from whorl.core.stubs import Json, stub


@stub("mcp.run_prompt")
def run_prompt(name: str, words: str = ...) -> Json | str: ...
