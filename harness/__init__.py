"""Runs a submission in a child process, then checks, times and scores it."""
