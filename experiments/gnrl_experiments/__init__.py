"""The `gnrl` command, its run directories and reports, and the studies and benchmarks."""
