"""`python -m service.daemon` remembers each line of its input until that ends."""

import sys

from service.config import settings
from service.memory import Memories, connect

if __name__ == "__main__":
    memories = Memories(connect(), settings.memory.collection)
    for line in sys.stdin:
        memories.remember(line.strip())
        print(f"{memories.collection.name}: {memories.recall(line)}", flush=True)
