"""An agent's use of the harness: reading it, editing it, refining it and running its skills."""
