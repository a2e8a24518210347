"""`rlm.map`: many tasks, each given to a sub-agent, which go on even if the calling cell is lost."""
