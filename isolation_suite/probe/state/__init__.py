"""Sees what tests and imports leave behind, and puts it back. `watch.StateWatch` is the way in."""
