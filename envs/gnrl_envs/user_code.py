"""Execution of a user's Python file, with error messages that give the failing line."""

import importlib.util
import traceback
from pathlib import Path
from types import ModuleType


def run_python_file(path: Path, remedy: str) -> ModuleType:
    """Execute the file at `path`, and return it as a module.

    Raises:
        FileNotFoundError: If `path` is not a Python file. The message ends with `remedy`.
        ValueError: If the file raises an exception.
    """
    spec = importlib.util.spec_from_file_location(path.stem, path) if path.is_file() else None
    if spec is None or spec.loader is None:
        raise FileNotFoundError(f"There is no Python file at {path}. {remedy}")
    module = importlib.util.module_from_spec(spec)
    try:
        # Compiled here, since cached bytecode can miss an edit made within the same second.
        exec(compile(path.read_bytes(), str(path), "exec"), vars(module))
    except Exception as error:
        raise ValueError(f"Cannot load {path}{format_user_error(error, str(path))}") from error
    return module


def format_user_error(error: Exception, file: str, signature: str = "") -> str:
    """Return the end of an error message, as in " at line 4 of reward.py: NameError: ...".

    Args:
        error: The exception that the user's code raised.
        file: The path of the user's file.
        signature: The expected signature, which is shown if the call itself raised a `TypeError`.
    """
    line_numbers = [
        frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file
    ]
    location = f" at line {line_numbers[-1]} of {Path(file).name}" if line_numbers else ""
    type_prefix = "" if type(error) is ValueError else f"{type(error).__name__}: "
    hint = (
        f" Write it as: {signature}"
        if signature and isinstance(error, TypeError) and not line_numbers
        else ""
    )
    return f"{location}: {type_prefix}{' '.join(str(error).split()).rstrip('.')}.{hint}"
