"""Plan the fan-out, ask the target and log its answers."""
