"""Runs in pictures. This package reads run folders and nothing else, and the console shares its pages."""

from fedsentry.report.writing import write_report

__all__ = ["write_report"]
