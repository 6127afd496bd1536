"""The `unmiss` command: options and terminal output. Commands import what they need when they run."""

from unmiss.cli.app import main

__all__ = ["main"]
