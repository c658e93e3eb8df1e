"""Hashes of a reward's source, which cover the user code and the constants that it refers to."""

import inspect
import io
import sys
import sysconfig
import textwrap
import tokenize
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace

import numpy as np
from torch import Tensor

from gnrl.hashing.digests import Hashes, hash_numbers, hash_text
from gnrl.task import Reward

OWN_PACKAGES = ("gnrl", "gnrl_envs", "gnrl_agents", "gnrl_experiments")
"""Their code is library code even in an editable install."""
LIBRARY_DIRECTORIES = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")]
"""Code in these directories is identified by name, so that an upgrade does not change a hash."""
LAYOUT_TOKENS = (tokenize.INDENT, tokenize.DEDENT, tokenize.NEWLINE)
"""Tokens whose type matters and whose whitespace does not."""


def hash_reward(reward: Reward) -> Hashes:
    """Hash the reward of a task.

    Args:
        reward: A reward that has a `hashes` attribute supplies its own.

    Returns:
        Digests by `reward.<part>`. A built-in reward has a constant one, since its task's name identifies it.
        The result is empty for a task that has no reward function.
    """
    if hasattr(reward, "hashes"):
        return dict(reward.hashes)
    function = reward.func if isinstance(reward, partial) else reward
    if not _is_user_code(function):
        return {"reward.source": "built-in"}
    return {"reward.source": hash_function(reward)}


def hash_function(function: object) -> str:
    """Hash a callable's source, and recursively the globals, closure variables and defaults that it uses.

    Comments, blank lines and the file's path do not affect the digest. Library code counts by name.
    """
    return hash_text("\n".join(_serialize(function, frozenset(), {})))


def hash_source(source: str) -> str:
    """Return the digest of Python `source`, without its comments and blank lines."""
    tokens = [
        tokenize.tok_name[token.type] if token.type in LAYOUT_TOKENS else token.string
        for token in tokenize.generate_tokens(io.StringIO(source).readline)
        if token.type not in (tokenize.COMMENT, tokenize.NL)
    ]
    return hash_text(" ".join(tokens))


def _is_user_code(value: object) -> bool:
    owner = value if isinstance(value, FunctionType | MethodType | ModuleType | type) else type(value)
    module_name = owner.__name__ if isinstance(owner, ModuleType) else owner.__module__ or ""
    if module_name.partition(".")[0] in OWN_PACKAGES:
        return False
    if isinstance(owner, FunctionType) and not owner.__code__.co_filename.startswith("<frozen"):
        file_name = owner.__code__.co_filename
    else:
        if module_name.partition(".")[0] in sys.stdlib_module_names:
            return False
        file_name = getattr(sys.modules.get(module_name), "__file__", None) or ""
    return not any(Path(file_name).is_relative_to(directory) for directory in LIBRARY_DIRECTORIES)


def _serialize(value: object, attribute_names: frozenset[str], visited: dict[int, object]) -> Iterator[str]:
    """Yield the content of `value`. Of a module, only the members in `attribute_names` count."""
    if value is None or isinstance(value, str | bytes | int | complex | slice | range | PurePath):
        yield repr(value)
    elif isinstance(value, float | np.number | Tensor):
        yield hash_numbers(value.numpy(force=True) if isinstance(value, Tensor) else value, 1e-20)
    elif isinstance(value, np.ndarray):
        yield hash_numbers(value, 1e-20) if value.dtype.kind in "biuf" else repr(value.tolist())
    elif id(value) not in visited:
        # The dict holds a reference, so that the id of a temporary is not reused.
        ancestors = visited | {id(value): value}
        if isinstance(value, FunctionType) and _is_user_code(value):
            yield from _serialize_function(value, ancestors)
        elif isinstance(value, set | frozenset):
            yield from sorted("".join(_serialize(item, attribute_names, ancestors)) for item in value)
        else:
            for member in _list_members(value, attribute_names):
                yield from _serialize(member, attribute_names, ancestors)


def _list_members(value: object, attribute_names: frozenset[str]) -> list[object]:
    if isinstance(value, Mapping):
        return [*value.items()]
    if isinstance(value, list | tuple):
        return [len(value), *value]
    if isinstance(value, SimpleNamespace | Namespace):
        return [vars(value)]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, value.co_consts]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    attributes = getattr(value, "__dict__", {})
    if not _is_user_code(value):
        # A library's decorator may wrap a user's function, and a `torch.nn.Module` may hold weights.
        contents = [attributes.get(name) for name in ("__wrapped__", "_parameters", "_buffers", "_modules")]
        return [getattr(value, "__name__", type(value).__name__), *contents]
    if isinstance(value, ModuleType):
        return [item for item in attributes.items() if item[0] in attribute_names]
    if isinstance(value, type):
        members = [item for item in attributes.items() if item[0] == "__call__" or item[0][:2] != "__"]
        return [*members, *value.__bases__]
    return [type(value), dict(attributes)]


def _serialize_function(function: FunctionType, visited: dict[int, object]) -> Iterator[str]:
    code = function.__code__
    names = frozenset(_list_names(code))
    source_hash = _hash_definition(code)
    if source_hash is None:
        yield from _serialize(code, names, visited)
    else:
        yield source_hash
    variables = {name: function.__globals__[name] for name in sorted(names & function.__globals__.keys())}
    closure = []
    for cell in function.__closure__ or ():
        # A cell is empty until its variable is assigned.
        with suppress(ValueError):
            closure.append(cell.cell_contents)
    yield from _serialize(
        [variables, closure, function.__defaults__, function.__kwdefaults__], names, visited
    )


def _hash_definition(code: CodeType) -> str | None:
    """None for code with no source file, and for a lambda, whose source lines hold other code too."""
    if code.co_name == "<lambda>":
        return None
    try:
        return hash_source(textwrap.dedent(inspect.getsource(code)))
    except OSError, tokenize.TokenError, SyntaxError:
        return None


def _list_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _list_names(constant)
