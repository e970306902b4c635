"""The kernel guard: Linux pauses each write by any program of a run until a keeper has judged it.

`libc`, `calls`, `seccomp` and `paused` also serve the `copy` sandbox's gate.
"""

SIGNALS = (1, 2, 3, 6, 10, 12, 14, 15, 17)
"""Those that the keeper blocks: HUP, INT, QUIT, ABRT, USR1, USR2, ALRM, TERM and CHLD."""
