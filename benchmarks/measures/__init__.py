"""One module for each measure. Its `measure(bench)` yields rows."""
