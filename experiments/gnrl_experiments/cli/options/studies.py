"""Options of the commands that repeat a study, a benchmark or an earlier run."""

from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from gnrl_experiments.cli.options.base import CommandOptions, RunDirectoryOptions, Seed


@dataclass(frozen=True, kw_only=True)
class ReproduceOptions(RunDirectoryOptions):
    """Run a study, or list the studies. An interrupted study resumes."""

    study: Positional[str | None] = None
    """The name of the one to run. Without it, all are listed."""
    out: Path | None = None
    """The run directory. By default runs/STUDY."""
    data: Path | None = None
    """The directory of external data files, if any are needed. docs/results.md lists them."""
    quick: bool = False
    """Run a smoke test of a few seconds. Its results are not meaningful."""
    seeds: tuple[Seed, ...] = ()
    """The random seeds. The default depends on the study or benchmark."""
    cases: tuple[str, ...] = ()
    """Run only these cases."""
    methods: tuple[str, ...] = ()
    """Run only these methods."""


@dataclass(frozen=True, kw_only=True)
class BenchOptions(ReproduceOptions):
    """Time gnrl against other libraries, or list the benchmarks. Use an otherwise idle machine."""


@dataclass(frozen=True, kw_only=True)
class RerunOptions(CommandOptions):
    """Repeat the command that a run directory's config.json records."""

    folder: Positional[Path]
    """The run directory."""
    out: Path | None = None
    """The new run directory. By default the original one, where unfinished work resumes."""
    overwrite: bool = False
    """Start again and replace the results in the run directory."""
