"""The registered model, as MLflow stores it: as this file, and not as a pickle.

MLflow runs this file on its own, beside a copy of the package, so it imports that by its full name.
"""

import json
import threading
from pathlib import Path
from typing import Any

from mlflow.exceptions import MlflowException
from mlflow.models import set_model
from mlflow.pyfunc.model import PythonModel, PythonModelContext


class Refusal(MlflowException):
    """A bad request, which the server answers with status 400."""

    def serialize_as_json(self) -> str:
        """Return the reason alone, before which MLflow would put the whole request."""
        return json.dumps({"error_code": self.error_code, "message": str(self)})


class Served(PythonModel):
    """An MLflow model that takes texts and gives our model's answers, whatever its task."""

    _skip_type_hint_validation = True  # or whoever loads it is told to add hints to `predict`

    def load_context(self, context: PythonModelContext) -> None:
        """Open the model that is stored beside this file, and read the limits on a request."""
        from attnflow.model import requests
        from attnflow.model.backends.loading import open_folder, open_model

        # Its code is trusted, as MLflow trusts this file.
        folder = open_folder(Path(context.artifacts["model"]), trust_code=True)
        self.model = open_model(folder)
        self.requests = requests
        self.limits = requests.Limits.from_environment(folder.decode)
        # Each request has a thread, and one search uses every core.
        self.search_lock = threading.Lock()

    def predict(self, context, model_input, params=None):  # type: ignore[no-untyped-def]
        """Return the answer to each text in a table's first column, or refuse the request."""
        # It has no annotations, since MLflow would take them for a signature.
        try:
            return self._answer(model_input, dict(params or {}))
        except ValueError as error:
            raise Refusal.invalid_parameter_value(str(error)) from None

    def _answer(self, table: Any, params: dict[str, Any]) -> list[Any]:
        """Return each text's answer: bare, or with `details` as `translate --json` gives it."""
        if not len(table):
            raise ValueError('The request holds no text. Send {"inputs": ["A sentence."]}.')
        texts = table.iloc[:, 0].fillna("").tolist()
        self.limits.check_texts(texts)
        wants_details = params.pop("details", False)
        parameters = self.requests.read_parameters(params, self.limits)
        model = self.requests.configured(self.model, parameters, self.limits)
        self.limits.check_work(model, texts)
        with self.search_lock:
            if wants_details:
                return [prediction.as_json() for prediction in model.predict_with_details(texts)]
            return model.predict(texts)


set_model(Served())
