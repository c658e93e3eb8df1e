"""The benchmarks of `gnrl bench`, one module each, with the same interface as the modules of `studies`."""
