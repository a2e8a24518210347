"""The lab: evaluating models and harnesses on tasks, and improving them."""
