"""What the functions that cells call are built from. The features define the functions themselves."""
