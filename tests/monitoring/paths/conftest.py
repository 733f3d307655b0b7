import pytest


@pytest.fixture
def routers(campus):
    """192.0.2.0/24 - a - 198.51.100.0/30 - b - 198.51.100.4/30 - an unmonitored router."""
    campus.add_address("a:1", "192.0.2.1/24")
    campus.add_routed_link("a:2", "b:1", "198.51.100.0/30")
    campus.add_address("b:2", "198.51.100.5/30")
    return campus
