"""Known concepts, one on each line of a plain file."""

from service.config import settings
from service.storage import for_writing


def known() -> list[str]:
    path = settings.concepts.path
    return path.read_text("utf-8").splitlines() if path.exists() else []


def learn(concept: str) -> None:
    if concept not in known():
        with for_writing(settings.concepts.path).open("a", encoding="utf-8") as file:
            print(concept, file=file)
