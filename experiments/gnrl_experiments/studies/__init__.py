"""The studies of `gnrl reproduce`, one module each.

A study defines `METRIC`, the name of its headline metric, and `runs(options)`, which yields a `Run` for each
case, method and seed. An optional `conclude(results, output_directory)` draws figures from all results.
`gnrl reproduce` lists the module docstrings. Code that two studies share belongs in `harness`.

In every study, `quick` selects tiny inputs that only check that the code runs.
"""
