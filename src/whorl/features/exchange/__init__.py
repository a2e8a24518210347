"""Sessions in other formats: those that Whorl imports, and those that it exports."""
