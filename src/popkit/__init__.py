"""Test, time and bundle submissions to GPU MODE's kernel leaderboards."""

__version__ = "0.1.0"
