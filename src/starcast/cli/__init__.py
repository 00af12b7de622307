"""The `starcast` command."""
