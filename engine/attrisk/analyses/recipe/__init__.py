"""How each model was trained: the proof of its recipe, and whether it has seen the holdout."""
