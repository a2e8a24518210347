"""MCP servers' tools, as calls in the kernel."""
