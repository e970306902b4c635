"""What decides which runs are made. Each source is one file."""
