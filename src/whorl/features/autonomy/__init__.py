"""Work that nobody watches: goals, gates, budgets, protected graders and rules."""
