"""The part of the sandboxes that runs in the user's interpreter. Knows nothing of pytest."""
