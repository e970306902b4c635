"""`python -m service.producer RELEASE` keeps rewriting the snapshot."""

import sys
import time

from service import snapshot
from service.config import settings


def publish(release: str) -> None:
    snapshot.write(settings.bridge.snapshot_path, {"release": release, "healthy": True})


if __name__ == "__main__":
    while True:
        publish(sys.argv[1])
        time.sleep(1)
