"""The search: sources propose runs, invariants judge them, and each violation gets a verdict."""
