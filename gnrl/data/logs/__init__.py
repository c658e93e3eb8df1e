"""Import of CSV and npz robot logs as episodes."""

from gnrl.data.logs.importing import ImportResult, import_logs

__all__ = ["ImportResult", "import_logs"]
