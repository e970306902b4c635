"""Runs inside the user's pytest: imposes a run shape and records what happens."""
