"""The registered model, as MLflow stores it: as this file, and not as a pickle."""

import json
import math
import os
import threading
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from mlflow.exceptions import MlflowException
from mlflow.models import set_model
from mlflow.pyfunc.model import PythonModel, PythonModelContext

# The most that one request may hold or ask for. Each is also a variable of the environment.
LIMITS = {
    "ATTNFLOW_MAX_TEXTS": 1000,
    "ATTNFLOW_MAX_TEXT_CHARACTERS": 10_000,
    "ATTNFLOW_MAX_REQUEST_CHARACTERS": 200_000,
    "ATTNFLOW_MAX_BEAM": 16,
    "ATTNFLOW_MAX_NEW_TOKENS": 20_000,
}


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
        # By its full name: MLflow runs this file on its own, beside a copy of the package.
        from attnflow.model.backends.loading import open_folder, open_model

        # Its code is trusted, as MLflow trusts this file.
        folder = open_folder(Path(context.artifacts["model"]), trust_code=True)
        self.model = open_model(folder)
        decode = folder.decode
        limits = LIMITS | {"ATTNFLOW_MAX_BEAM": max(LIMITS["ATTNFLOW_MAX_BEAM"], decode.beam)}
        self.limits = {name: int(os.environ.get(name, most)) for name, most in limits.items()}
        # Each request has a thread, and one search uses every core.
        self.search_lock = threading.Lock()

    def predict(self, context, model_input, params=None):  # type: ignore[no-untyped-def]
        """Return the answer to each text in a table's first column, or refuse the request."""
        # It has no annotations, since MLflow would take them for a signature.
        try:
            texts = self._read_texts(model_input)
            model = self._configure_model(dict(params or {}))
            self._check_work(model, texts)
            with self.search_lock:
                return model.predict(texts)
        except ValueError as error:
            raise Refusal.invalid_parameter_value(str(error)) from None

    def _read_texts(self, table: Any) -> list[str]:
        """Return a request's texts. Raise ValueError if there are none, or too many or too long."""
        if not len(table):
            raise ValueError('The request holds no text. Send {"inputs": ["A sentence."]}.')
        self._check_limit("The number of texts", len(table), "ATTNFLOW_MAX_TEXTS")
        texts: list[str] = table.iloc[:, 0].fillna("").tolist()
        for number, text in enumerate(texts, start=1):
            if not isinstance(text, str):
                raise ValueError(f"Text {number} is not a string.")
            subject = f"The length of text {number}"
            self._check_limit(subject, len(text), "ATTNFLOW_MAX_TEXT_CHARACTERS")
        total = sum(map(len, texts))
        self._check_limit("The length of all texts", total, "ATTNFLOW_MAX_REQUEST_CHARACTERS")
        return texts

    def _configure_model(self, params: dict[str, Any]) -> Any:
        """Return the model with the languages and the decoding settings that a request gives."""
        source = params.pop("source", None) or None
        target = params.pop("to", None) or None
        decode = self._read_decode_settings(params)
        model = self.model.between(source, target) if source or target else self.model
        return model.using(decode)

    def _read_decode_settings(self, params: dict[str, Any]) -> Any:
        """Return the model's decoding settings as a request changes them, or raise ValueError."""
        decode = self.model.decode
        if terms := params.pop("glossary", None):  # They count beside the model's own.
            params["glossary"] = (decode.glossary or {}) | self._read_glossary(terms)
        decode = replace(decode, **params)
        for field in fields(decode):
            choices = get_args(field.type)
            if get_origin(field.type) is Literal and getattr(decode, field.name) not in choices:
                raise ValueError(f"{field.name} must be one of {', '.join(choices)}.")
        self._check_limit("The beam", decode.beam, "ATTNFLOW_MAX_BEAM")
        return decode

    def _read_glossary(self, terms: str) -> dict[str, str]:
        """Parse a request's glossary. It is never a path, since a request may name no file."""
        subject = "The length of the glossary"
        self._check_limit(subject, len(terms), "ATTNFLOW_MAX_REQUEST_CHARACTERS")
        rows = [line.split("\t") for line in terms.splitlines()]
        if any(len(row) != 2 for row in rows):
            raise ValueError("Each line of glossary must be a term, a tab and its translation.")
        return dict(rows)

    def _check_work(self, model: Any, texts: list[str]) -> None:
        """Raise ValueError if the model would have to write too much for these texts."""
        tokens = model.open_ended_tokens(texts)
        self._check_limit("The texts times max_tokens", tokens, "ATTNFLOW_MAX_NEW_TOKENS")
        if model.decode.glossary:
            # Twice the limit is allowed, since a term's translation may well be longer than it.
            half = math.ceil(model.length_with_terms(texts) / 2)
            subject = "Half the length of all texts with the glossary's translations"
            self._check_limit(subject, half, "ATTNFLOW_MAX_REQUEST_CHARACTERS")

    def _check_limit(self, subject: str, value: int, limit_name: str) -> None:
        """Raise ValueError if a value is above the limit of this name."""
        limit = self.limits[limit_name]
        if value > limit:
            raise ValueError(f"{subject} is {value:,}, and the limit is {limit:,} ({limit_name}).")


set_model(Served())
