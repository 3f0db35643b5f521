"""A model's pictures and tables as one self-contained HTML page."""

from bfr_gpu.report.page import render_report, write_report

__all__ = ["render_report", "write_report"]
