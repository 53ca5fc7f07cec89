"""The registered model, as MLflow stores it: as this file, and not as a pickle."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from mlflow.models import set_model
from mlflow.pyfunc.model import PythonModel, PythonModelContext


class Translate(PythonModel):
    def load_context(self, context: PythonModelContext) -> None:
        # By its full name: MLflow runs this file on its own, beside a copy of the package.
        from attnflow.model.decoding.translator import Translator
        from attnflow.model.settings import DecodeSettings

        folder = Path(context.artifacts["model"])
        decode = DecodeSettings(**json.loads((folder / "decode.json").read_text()))
        self.translator = Translator.load(folder, decode)

    def predict(self, context, model_input, params=None):  # type: ignore[no-untyped-def]
        # No annotations, since MLflow would take them for a signature. Ours gives one column.
        texts: list[Any] = model_input.iloc[:, 0].fillna("").tolist()
        return self.translator.using(replace(self.translator.decode, **(params or {}))).translate(
            texts
        )


set_model(Translate())
