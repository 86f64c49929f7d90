"""What a model's file gives away to whoever gets it, with no query."""
