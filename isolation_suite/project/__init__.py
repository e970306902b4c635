"""What is known about a project before it is searched."""
