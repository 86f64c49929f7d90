"""An audit from its spec to its run folder. Start reading at `run.run_audit`."""
