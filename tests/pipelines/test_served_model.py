"""The MLflow model, saved, loaded and asked in this process, with no server and no run."""

import sys

import pytest
import tiny

from attnflow.model.backends.loading import open_model
from attnflow.model.settings import DecodeSettings

pytestmark = pytest.mark.filterwarnings("ignore::attnflow.model.prediction.TextWarning")
TEXTS = ["The dog sees the cat.", "", "Now we <b>wait</b>."]


def test_the_saved_model_answers_as_its_folder_does_and_refuses_bad_requests(tmp_path, monkeypatch):
    from attnflow.pipelines.serving.mlflow_model import save_pyfunc  # before MLflow's import

    # isort: split
    from mlflow.exceptions import MlflowException
    from mlflow.models import Model
    from mlflow.pyfunc import load_model

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))  # MLflow puts the model's code first on it.
    monkeypatch.setenv("ATTNFLOW_MAX_TEXTS", "3")
    folder = tiny.folder(decode=DecodeSettings(beam=2, max_tokens=12))
    save_pyfunc(folder, tmp_path / "served", Model())
    served = load_model(str(tmp_path / "served"))
    ours = open_model(folder, device="cpu")

    assert served.predict(TEXTS) == ours.translate(TEXTS)
    assert served.predict(TEXTS, params={"beam": 1}) == ours.translate(TEXTS, beam=1)
    details = [each.as_json() for each in ours.translate(TEXTS, details=True)]
    assert served.predict(TEXTS, params={"details": True}) == details
    assert "Kind" in served.predict(TEXTS[:1], params={"glossary": "dog\tKind"})[0]
    with pytest.raises(MlflowException, match="number of texts is 4, and the limit is 3"):
        served.predict([*TEXTS, "One more."])
    with pytest.raises(MlflowException, match="translates en to de, and not to fr"):
        served.predict(TEXTS, params={"to": "fr"})
