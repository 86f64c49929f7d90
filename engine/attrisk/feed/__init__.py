"""Give a model its inputs as it was trained on them, and prove that."""
