import pytest


@pytest.fixture
def new_stores_are_copies():
    """Here each new store is made by the migrations."""
