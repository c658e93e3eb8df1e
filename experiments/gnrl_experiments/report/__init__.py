"""The self-contained HTML report of a run."""

from gnrl_experiments.report.content import ReportContent
from gnrl_experiments.report.page import write_report

__all__ = ["ReportContent", "write_report"]
