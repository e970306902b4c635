from service.config import settings


def test_reload_forgets_assignments():
    # This also wipes what an earlier test leaked, which hides incident 2 in a full run.
    settings.reload()
    assert vars(settings.graph) == {}
