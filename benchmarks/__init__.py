"""Speed, memory and calibration figures. Run them with `python -m benchmarks`."""
