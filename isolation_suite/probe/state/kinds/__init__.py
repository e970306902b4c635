"""The kinds of state, each of which can be read, named and written back."""
