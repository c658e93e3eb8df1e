"""Lookup of the third-party data files that some studies need and the project does not distribute."""

from pathlib import Path

from gnrl_experiments.cli.options import ReproduceOptions


def find_external_file(options: ReproduceOptions, pattern: str, source: str = "") -> Path:
    """Return the first path, in sorted order, that matches `pattern` in the `--data` directory.

    Args:
        options: The study's options.
        pattern: A glob pattern, relative to `options.data`.
        source: A sentence for the error message that says where the data is published.

    Raises:
        ValueError: If `--data` is not given, or nothing matches.
    """
    matches = sorted(options.data.glob(pattern)) if options.data else []
    if not matches:
        cause = "" if options.data is None else f"{options.data} does not contain it. "
        raise ValueError(
            f"The study {options.study} needs the file {pattern}. {cause}Pass --data DIRECTORY, with the "
            f"layout in docs/results.md. {source}".strip()
        )
    return matches[0]
