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
    """The server answers it with status 400. It would put the whole request before the reason."""

    def serialize_as_json(self) -> str:
        return json.dumps({"error_code": self.error_code, "message": str(self)})


class Served(PythonModel):
    """Texts in, and the model's answers out, whatever its task."""

    _skip_type_hint_validation = True  # or whoever loads it is told to add hints to `predict`

    def load_context(self, context: PythonModelContext) -> None:
        # By its full name: MLflow runs this file on its own, beside a copy of the package.
        from attnflow.model.backends.loading import open_model
        from attnflow.model.folder import ModelFolder
        from attnflow.model.settings import DecodeSettings

        folder = Path(context.artifacts["model"])
        decode = DecodeSettings(**json.loads((folder / "decode.json").read_text()))
        stored = ModelFolder.open(folder, trust_code=True)  # as MLflow trusts this file
        self.model, self.task = open_model(stored, decode), stored.task
        limits = LIMITS | {"ATTNFLOW_MAX_BEAM": max(LIMITS["ATTNFLOW_MAX_BEAM"], decode.beam)}
        self.limits = {name: int(os.environ.get(name, most)) for name, most in limits.items()}
        self.turn = threading.Lock()  # each request has a thread, and one search uses every core

    def predict(self, context, model_input, params=None):  # type: ignore[no-untyped-def]
        # No annotations, since MLflow would take them for a signature. Ours gives one column.
        try:
            texts = self._texts(model_input)
            params, model = dict(params or {}), self.model
            languages = params.pop("source", None) or None, params.pop("to", None) or None
            decode = self._decode(params)
            if any(languages):
                self.task.require("translate")
                model = model.between(*languages)
            if self.task.open_ended:
                tokens = len(texts) * (decode.max_tokens or self.model.max_length)
                self._limit("The texts times max_tokens", tokens, "ATTNFLOW_MAX_NEW_TOKENS")
            model = model.using(decode)
            if decode.glossary and self.task.translates:
                # Twice the limit, since a term's translation may well be longer than the term.
                half = math.ceil(model.length_with_terms(texts) / 2)
                what = "Half the length of all texts with the glossary's translations"
                self._limit(what, half, "ATTNFLOW_MAX_REQUEST_CHARACTERS")
            with self.turn:
                return model.predict(texts)
        except ValueError as error:
            raise Refusal.invalid_parameter_value(str(error)) from None

    def _texts(self, table: Any) -> list[str]:
        if not len(table):
            raise ValueError('The request holds no text. Send {"inputs": ["A sentence."]}.')
        self._limit("The number of texts", len(table), "ATTNFLOW_MAX_TEXTS")
        texts: list[str] = table.iloc[:, 0].fillna("").tolist()
        for number, text in enumerate(texts, start=1):
            if not isinstance(text, str):
                raise ValueError(f"Text {number} is not a string.")
            self._limit(f"The length of text {number}", len(text), "ATTNFLOW_MAX_TEXT_CHARACTERS")
        total = sum(map(len, texts))
        self._limit("The length of all texts", total, "ATTNFLOW_MAX_REQUEST_CHARACTERS")
        return texts

    def _decode(self, params: dict[str, Any]) -> Any:
        terms, decode = params.pop("glossary", None), self.model.decode
        if terms:  # beside the model's own. It is never a path, since a request may name no file
            self._limit("The length of the glossary", len(terms), "ATTNFLOW_MAX_REQUEST_CHARACTERS")
            rows = [line.split("\t") for line in terms.splitlines()]
            if any(len(row) != 2 for row in rows):
                raise ValueError("Each line of glossary must be a term, a tab and its translation.")
            params["glossary"] = (decode.glossary or {}) | dict(rows)
        decode = replace(decode, **params)
        for field in fields(decode):
            choices, value = get_args(field.type), getattr(decode, field.name)
            if get_origin(field.type) is Literal and value not in choices:
                raise ValueError(f"{field.name} must be one of {', '.join(choices)}.")
        self._limit("The beam", decode.beam, "ATTNFLOW_MAX_BEAM")
        return decode

    def _limit(self, what: str, found: int, name: str) -> None:
        if found > self.limits[name]:
            raise ValueError(
                f"{what} is {found:,}, and the limit is {self.limits[name]:,} ({name})."
            )


set_model(Served())
