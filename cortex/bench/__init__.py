"""Speed and scaling benchmarks, and resource estimates for planned runs."""
