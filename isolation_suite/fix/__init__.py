"""Writes patches for findings, and verifies them in the sandbox."""
