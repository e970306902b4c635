"""The guards of canonical files that work inside a Python process."""
