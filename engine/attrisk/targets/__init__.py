"""One adapter for each kind of model, and the checks that it is fed rightly."""
