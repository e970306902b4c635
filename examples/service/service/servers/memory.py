"""The memory server's tools."""

from service import snapshot


def current_release() -> str:
    return snapshot.read()["release"]
