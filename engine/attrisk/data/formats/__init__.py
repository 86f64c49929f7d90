"""One reader for each kind of table. Each gives a `Part`."""
