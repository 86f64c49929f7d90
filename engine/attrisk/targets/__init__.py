"""Models: one adapter for each kind, binding them to a table, and the checks that they are fed rightly."""
