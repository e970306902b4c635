"""Records what each test writes, reads and executes, so that `fix` can compare two runs."""
