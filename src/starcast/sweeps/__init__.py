"""Sweeps: many trials on one split, then the winner refitted and tested once."""
