"""The tools that the two servers expose."""
