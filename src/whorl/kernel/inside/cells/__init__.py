"""Running cells in IPython, and showing their values and errors."""
