"""The copy sandbox. `inside`, and what it imports, runs in the user's interpreter."""
