"""The `gnrl` command line.

A command is an options class in `options/`, a module in `commands/` and a row in `registry.COMMANDS`.
"""
