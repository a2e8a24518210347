"""Snapshots of a project's files, in a git store of Whorl's own. Features use it through `store.Store`."""
