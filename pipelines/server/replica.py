"""What a replica does: it holds versions of a model, and answers batches of requests with them."""

import gc
import json
import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ... import InputError
from ...model.backends.loading import open_model
from ...model.folder import ModelFolder
from ...model.predictor import Predictor
from ...model.requests import Limits, configured

TRIAL_TEXT = "A dog runs."


class Request(NamedTuple):
    """One client's texts, and its parameters as `read_parameters` gives them."""

    texts: list[str]
    parameters: dict[str, Any]


class Failure(NamedTuple):
    """Why a request has no answers, and the HTTP status that says whose fault that is."""

    status: int
    message: str


Outcome = list[dict[str, Any]] | Failure  # each text's answer, as `translate --json` gives it


@dataclass(frozen=True)
class Shipment:
    """All that a replica needs to load one version of a model."""

    fetch: Callable[[], ModelFolder]  # It puts the weights on the replica's disk, if need be.
    limits: Limits
    source: str | None = None  # the languages of a request that names none
    target: str | None = None


class _Loaded(NamedTuple):
    """A version that is ready to answer. Its folder keeps any temporary files alive."""

    model: Predictor
    limits: Limits
    folder: ModelFolder


class Replica:
    """The versions that one process has loaded, by their keys.

    `answer` runs on one thread, and the other methods may run beside it.
    """

    def __init__(self, device: str | None = None) -> None:
        self.device = device
        self.versions: dict[int, _Loaded] = {}

    def load(self, key: int, shipment: Shipment) -> str | None:
        """Load a version beside the others and try it out. Return why that failed, if it did."""
        try:
            folder = shipment.fetch()
            model = open_model(folder, device=self.device)
            if shipment.source or shipment.target:
                model = model.between(shipment.source, shipment.target)
            with suppress(InputError):  # A multilingual model may insist on being told a language.
                model.using(replace(model.decode, max_tokens=4)).predict_with_details([TRIAL_TEXT])
        except Exception as error:
            return str(error) if isinstance(error, InputError) else repr(error)
        self.versions[key] = _Loaded(model, shipment.limits, folder)
        return None

    def keep_only(self, key: int) -> None:
        """Free every version but one."""
        self.versions = {key: self.versions[key]} if key in self.versions else {}
        gc.collect()  # A network's modules may refer to each other.

    def answer(
        self, key: int, requests: Sequence[Request], shipment: Shipment | None = None
    ) -> list[Outcome] | None:
        """Return each request's outcome. Those with the same parameters are answered together.

        A replica that has been started again lacks the version. It loads that from the shipment,
        and without one it returns None.
        """
        if key not in self.versions:
            if shipment is None:
                return None
            if cause := self.load(key, shipment):
                return [Failure(503, f"A replica could not load the model: {cause}")] * len(
                    requests
                )
        version = self.versions[key]
        groups = defaultdict(list)
        for index, request in enumerate(requests):
            groups[json.dumps(request.parameters)].append(index)
        outcomes: dict[int, Outcome] = {}
        for indices in groups.values():
            answered = _answer_alike(version, [requests[index] for index in indices])
            outcomes.update(zip(indices, answered, strict=True))
        return [outcomes[index] for index in range(len(requests))]


def _answer_alike(version: _Loaded, requests: list[Request]) -> list[Outcome]:
    """Answer requests that have the same parameters. One that fails harms no other."""
    try:
        return _answer_in_one_search(version, requests)
    except Exception as error:
        if len(requests) > 1:
            half = len(requests) // 2
            return _answer_alike(version, requests[:half]) + _answer_alike(version, requests[half:])
        if isinstance(error, InputError):
            return [Failure(400, str(error))]
        logging.getLogger(__name__).exception("A request failed.")
        return [
            Failure(500, f"The model failed with {type(error).__name__}. See the server's log.")
        ]


def _answer_in_one_search(version: _Loaded, requests: list[Request]) -> list[Outcome]:
    """Give the texts of all these requests to the model at once, and share out its answers."""
    model = configured(version.model, requests[0].parameters, version.limits)
    for request in requests:
        version.limits.check_work(model, request.texts)
    texts = [text for request in requests for text in request.texts]
    predictions = iter(model.predict_with_details(texts))
    return [[next(predictions).as_json() for _ in request.texts] for request in requests]
