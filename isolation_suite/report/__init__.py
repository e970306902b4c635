"""Stores a report and renders it."""
