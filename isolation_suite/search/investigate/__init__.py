"""What takes a violation to a verdict."""
