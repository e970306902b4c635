"""The everyday protection in plain pytest. Imports only the standard library and pytest."""
