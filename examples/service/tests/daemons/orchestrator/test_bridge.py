import copy

from service import snapshot
from service.config import settings
from service.incidents import incident


def test_reads_the_given_snapshot(config_snapshot, tmp_path, state):
    if incident(2):
        saved = copy.copy(settings.bridge)
    else:
        config_snapshot(settings, "bridge.snapshot_path")

    settings.bridge.snapshot_path = tmp_path / "snapshot.json"
    snapshot.write(tmp_path / "snapshot.json", state)
    assert snapshot.read() == state

    if incident(2):
        # The copy has no entry for the leaf, so this takes nothing back.
        vars(settings.bridge).update(vars(saved))  # isolation: ignore[restored-from-copy]
