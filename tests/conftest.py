import hypothesis
import pytest

hypothesis.settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True)
hypothesis.settings.load_profile("quick")


def pytest_collection_modifyitems(items):
    """Start with SLURM, whose tests often sleep, so that other tests run meanwhile."""
    items.sort(key=lambda item: item.path.name != "test_slurm.py")


@pytest.fixture(scope="module")
def ray_instance():
    """Keeps cortex's own loopback Ray running, so that a file's simulators share one start-up."""
    from cortex.runtime.connection import connect_ray

    with connect_ray(None):
        yield
