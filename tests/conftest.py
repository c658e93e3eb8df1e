import gc
import os
from contextlib import contextmanager
from functools import cache

import pytest
import torch

import gnrl
from gnrl.compiler.progress import warn_once
from gnrl_experiments.cli.runtime import configure_allocator

# The tensors here are so small that more threads only add overhead.
torch.set_num_threads(1)
configure_allocator()
# Most tests take too few steps to repay a build. The others request `use_kernels`.
os.environ.setdefault("GNRL_COMPILE", "off")

LONG_FILES = (
    *("test_studies.py", "test_models.py", "test_identification.py", "test_commands.py", "test_force.py"),
    *("test_kernels.py", "test_trainer.py", "test_docs.py", "test_robot_files.py", "test_export.py"),
    *("test_agent.py", "test_distributed.py", "test_inference.py", "test_rfm.py", "test_learning.py"),
    *("test_mechanisms.py", "test_mpc.py", "test_wheel.py", "test_learning_from_pixels.py"),
    *("test_imagination.py", "test_user_rewards.py", "test_real_time.py", "test_browser.py"),
)
"""These run first, so that only short files are left when the first parallel worker finishes."""


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.name not in LONG_FILES)


def pytest_collection_finish():
    # Each full garbage collection would otherwise scan every object of the imported libraries.
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def isolate_kernel_cache(tmp_path_factory):
    """Keep kernels out of the user's cache. Parallel workers share one directory."""
    directory = tmp_path_factory.getbasetemp()
    os.environ["TORCH_HOME"] = str(directory.parent if "PYTEST_XDIST_WORKER" in os.environ else directory)


@pytest.fixture
def forbid_fallback(caplog):
    """Fail a test in which a kernel falls back to eager execution."""
    warn_once.cache_clear()
    yield
    assert [record.message for record in caplog.get_records("call") if "eagerly" in record.message] == []


@pytest.fixture(scope="session")
def default_execution():
    """A context manager that unsets GNRL_COMPILE, for fixtures whose scope is wider than one test."""

    @contextmanager
    def unset_compile_variable():
        with pytest.MonkeyPatch.context() as monkeypatch:
            monkeypatch.delenv("GNRL_COMPILE", raising=False)
            yield

    return unset_compile_variable


@pytest.fixture
def use_kernels(monkeypatch, forbid_fallback):
    """Run a test and its subprocesses in the default execution mode, which builds native kernels."""
    # A second MonkeyPatch would be undone out of order with the test's own, and leave the variable unset.
    monkeypatch.delenv("GNRL_COMPILE", raising=False)


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def episodes():
    """A cached function from a task to episodes of random actions."""
    import gnrl_envs

    @cache
    def collect_episodes(task, steps=1500, repeat=1, seed=0):
        return gnrl_envs.collect(gnrl_envs.make(task, seed=seed), steps, repeat=repeat)

    return collect_episodes


@pytest.fixture(scope="session")
def trained(episodes, default_execution):
    """A cached function from a task to a briefly trained model. Tests must not modify the model."""

    @cache
    def train_model(task, kind, updates, steps, repeat):
        # The weights must not depend on the execution mode of the first test that requests them.
        with default_execution():
            return gnrl.train(episodes(task, steps, repeat), kind, updates=updates, validations=2)

    def get_model(task, kind="gn", updates=100, steps=1500, repeat=1):
        # `cache` has different keys for omitted, positional and keyword arguments.
        return train_model(task, kind, updates, steps, repeat)

    return get_model
