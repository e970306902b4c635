"""The names in the folder through which a sandboxed process and the driver talk."""

EXCHANGE = "ISOLATION_SUITE_EXCHANGE"
"""The variable that holds the folder's path."""
PAYLOAD = "payload"
OUTPUT = ".output"
MARSHAL_VERSION = 4
"""One that every supported interpreter reads, as the two sides may differ."""
JOURNAL_PREFIX = "events-"
SPARE_PIPE = "go"
"""A spare interpreter makes this pipe, and waits for a writer."""

SERVER_PREFIX = "server-"
"""Of the socket at which the probe can ask one of its run's private servers."""
CONTROL, DATA = "control", "data"
"""In the folder of such a server: the driver's socket, and what it stores."""
ORIGINALS = "originals"
"""Beside the directory of exchange directories: where the real temp directories are, read-only."""
RECORD_HEADER_SIZE = 4
"""Each record of a journal begins with its length, in this many bytes."""
