"""Running rollouts: one, a whole evaluation, or several side by side, here or on a cluster."""
