"""Times isolation-suite beside what it replaces. Start with `python -m benchmarks --help`."""
