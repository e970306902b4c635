"""Code that runs inside the harness, in a process of its own."""
