"""The overlay sandbox. `inside` runs in the user's interpreter, and the rest in ours."""
