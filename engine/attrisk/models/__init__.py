"""Models: one interface to query and refit them, and a folder or file for each library."""
