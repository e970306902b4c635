import pytest
from shop.models import engine
from sqlalchemy.orm import Session


@pytest.fixture
def session():
    """What a test does through it is rolled back."""
    with engine.connect() as connection, Session(connection) as session:
        yield session
