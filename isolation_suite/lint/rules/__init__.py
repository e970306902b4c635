"""One file for each rule: its `NAME`, and `check(project)`, which yields places and messages."""

from isolation_suite.lint.rules import (
    replaced_subtree,
    restored_file,
    restored_from_copy,
    unnamed_leaf,
)

RULES = (restored_from_copy, replaced_subtree, unnamed_leaf, restored_file)
"""Where several object to one place, the first speaks."""
