"""The functions and magics with which a cell reads, searches and changes files."""
