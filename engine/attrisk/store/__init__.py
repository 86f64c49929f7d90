"""The run folder and the scan history, on a disk or in object storage."""
