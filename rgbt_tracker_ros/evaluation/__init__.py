"""Tracker evaluation. `runner.run_jobs` produces a `ResultSet`, and each command's output is a summary of it."""
