"""The subcommands, each with its line in `whorl --help`."""

SUBCOMMANDS = {
    "agents": "open the Agents View: every session, with its sub-agents",
    "list": "list sessions and their status, with those that need you first",
    "attach": "open a session in the terminal interface, or print it",
    "send": "send a message or a command to a session",
    "stop": "interrupt a session and unload it",
    "rename": "name a session",
    "review": "show a session's changes, and what its gates found",
    "merge": "take the work of a session that has a worktree",
    "discard": "drop that work; it can be brought back",
    "schedule": "send a session an instruction at set times",
    "status": "show the daemon",
    "shutdown": "end the daemon",
    "doctor": "check Whorl's installation and home, and repair them",
    "trust": "let this project's settings loosen limits, and its gates and MCP servers run",
    "mcp": "add, list, remove and sign in to MCP servers",
    "harness": "show, check, roll back and curate what agents have learned",
    "eval": "evaluate a model and a harness on tasks",
    "evolve": "optimise the harness on tasks, and test the result on others",
    "train": "train a local model on its own rollouts, and test it on held-out tasks",
    "completion": "print the completion script for bash, zsh or fish",
    "login": "store a provider's key",
    "logout": "forget a stored key",
    "model": "list models, with their context windows and prices",
    "session": "search, import, export, delete and prune sessions",
}
"""Each is a module in `subcommands/`, imported only when it runs."""
