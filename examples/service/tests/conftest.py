import pytest


@pytest.fixture
def state(request):
    """A snapshot that no other test writes."""
    return {"release": request.node.name, "healthy": False}
