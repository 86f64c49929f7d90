"""`attrisk harden`: find the most useful model that meets the policy. Start reading at `run.harden`."""
