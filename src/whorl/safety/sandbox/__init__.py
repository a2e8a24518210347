"""The sandbox, as the host sees it: what it allows, and what it says when it refuses."""
