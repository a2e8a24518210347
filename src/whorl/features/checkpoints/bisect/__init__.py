"""Finding the cell that broke a check, on copies of the project."""
