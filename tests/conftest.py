import os
from pathlib import Path

import pytest

# The AWS client asks the instance metadata service for a region and keys unless told not to.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["GOMP_SPINCOUNT"] = "5000"  # or a busy machine slows PyTorch tenfold


@pytest.fixture(scope="session")
def corpora():
    """The folder of real corpora, which is not part of the repository."""
    beside = Path(__file__).resolve().parents[2] / "shared" / "data"
    folder = Path(os.environ.get("ATTNFLOW_TEST_CORPORA", beside))
    if not folder.is_dir():
        pytest.skip("the real corpora are absent; ATTNFLOW_TEST_CORPORA names their folder")
    return folder


def pytest_collection_modifyitems(items):
    """The longest files first, so that parallel workers finish together."""
    longest = ("test_faults.py", "test_flow.py", "test_installed.py")
    order = {name: place for place, name in enumerate(longest)}
    items.sort(key=lambda item: order.get(item.path.name, len(order)))
