"""`whorl improve`: measuring a project's lessons and instructions on its own tasks, and finding better."""
