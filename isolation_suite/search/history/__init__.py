"""Decides which earlier results a search may reuse, from its history or from `--since`.

Every search first profiles the suite again: each test runs clean, and start-up is traced. `profile`
reduces that to one checksum for each test. `changes` finds the tests whose recorded code or inputs
were edited, which covers code that runs only after a leak. `recall` reuses the results of a test
only if both agree that it is unchanged, and `history` is what is stored for the next search.
"""
