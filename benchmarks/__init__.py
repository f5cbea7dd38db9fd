"""Speed and memory beside their targets and beside other samplers: `python -m benchmarks`."""
