"""The sandboxes: disposable files, and the processes on them."""
