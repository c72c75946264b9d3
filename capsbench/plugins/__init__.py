"""Find, copy and run the user's own code."""
