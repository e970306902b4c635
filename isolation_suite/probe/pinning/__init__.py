"""Executes a `PinnedJob` inside pytest.

`rounds` decides which test runs under which pins, and minimizes the pins when an outcome changes.
`plugin` executes the tests and records what writers leak. `assignment` assigns those values.
"""
