import json
import os
from pathlib import Path

from service import snapshot
from service.config import settings
from service.incidents import incident
from service.servers import knowledge_base, memory


def ask_both_servers():
    return knowledge_base.deployment_status(), memory.current_release()


def test_snapshot_tools(state, monkeypatch, request):
    if incident(1):
        monkeypatch.delenv("SERVICE_SNAPSHOT", raising=False)
        live = settings.bridge.snapshot_path
        saved = live.read_bytes()
        try:
            live.write_text(json.dumps(state))
            answers = ask_both_servers()
        finally:
            live.write_bytes(saved)
    else:
        snapshot.write(Path(os.environ["SERVICE_SNAPSHOT"]), state)
        answers = ask_both_servers()

    request.node.user_properties.append(("snapshot_path", str(settings.bridge.snapshot_path)))
    assert answers == (f"{state['release']} is unhealthy", state["release"])
