"""Run results as tables, figures and a self-contained HTML report."""

from cortex.report.results import Results

__all__ = ["Results"]
