"""Plan each scenario's queries, put them to the target, and log its answers."""
