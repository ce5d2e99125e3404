import pytest

from . import Guest


@pytest.fixture
def guest(rig):
    """Linked to the test's network namespace, and not yet booted."""
    with Guest(rig) as new:
        yield new
