import io
import os
import sys
from pathlib import Path

import pytest

import attnflow.infra.offline  # noqa: F401 (before any test imports an engine)
from attnflow.infra.processes import collect_rarely

# The AWS client asks the instance metadata service for a region and keys unless told not to.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["GOMP_SPINCOUNT"] = "5000"  # or a busy machine slows PyTorch tenfold
collect_rarely()


@pytest.fixture(scope="session")
def corpora():
    """The folder of real corpora, which is not part of the repository."""
    beside = Path(__file__).resolve().parents[2] / "shared" / "data"
    folder = Path(os.environ.get("ATTNFLOW_TEST_CORPORA", beside))
    if not folder.is_dir():
        pytest.skip("the real corpora are absent; ATTNFLOW_TEST_CORPORA names their folder")
    return folder


@pytest.fixture(scope="module")
def engines(tmp_path_factory):
    from engines import started

    with started(tmp_path_factory.mktemp("flow") / "a home") as running:
        yield running


@pytest.fixture(scope="module", autouse=True)
def forget_mlflows_address():
    """MLflow keeps it in a global and in the environment, where the next file would see it."""
    yield
    if mlflow := sys.modules.get("mlflow"):
        mlflow.set_tracking_uri(None)


@pytest.fixture(autouse=True)
def exact_products():
    """A trainer may leave the process rounding its fp32 products to bf16."""
    yield
    if hardware := sys.modules.get("attnflow.model.training.hardware"):
        hardware.use_bf32(False)


@pytest.fixture(scope="module")
def one_thread():
    """Beside another busy process, a tiny model's threads mostly wait for each other."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def pytest_collection_modifyitems(items):
    """The longest files first, so that parallel workers finish together."""
    longest = ("test_flow.py", "test_installed.py")
    order = {name: place for place, name in enumerate(longest)}
    items.sort(key=lambda item: order.get(item.path.name, len(order)))


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs the command line in this process, in an empty folder."""
    from attnflow.pipelines.cli import main

    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("ATTNFLOW_HOME", raising=False)

    def command(*words, status=0, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        try:
            main(list(map(str, words)))
            code = 0
        except SystemExit as stop:
            code = stop.code
        output = capsys.readouterr()
        assert code == status, output.err
        return output

    return command
