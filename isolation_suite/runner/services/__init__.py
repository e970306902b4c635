"""Gives each run private, real servers at the addresses that the suite uses."""
