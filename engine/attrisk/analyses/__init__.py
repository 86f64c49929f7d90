"""The kinds of audit. Each has a package, and gives the gate its evidence."""
