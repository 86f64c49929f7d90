"""What a model's file holds: read it, find training records in it, and scrub it."""
