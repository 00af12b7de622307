"""Runs: settings, the Lightning module and its callbacks, and the files of a run."""
