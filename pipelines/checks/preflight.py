"""What can be found wrong in a moment, before any engine starts."""

import os
import re
import uuid
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from types import ModuleType

import httpx

from ... import InputError, RunError
from ...data.cleaning.held_out import FEWEST_TO_SPLIT, too_small_to_split
from ...data.cleaning.rules import Rules
from ...data.cleaning.user_code import UserCode, read_steps
from ...data.readers import InputFile, read_pairs
from ...data.settings import DataSettings
from ...data.source import Languages, Source
from ...data.sources import Part, check_checksums, is_address, locate, pinned, verify
from ...data.sources.address import shown
from ...data.sources.schemes.web import check_proxies
from ...data.survey import Survey
from ...data.vocabulary import read_model
from ...infra.cluster.connection import check_address, cluster_address
from ...infra.cluster.gpus import TO_THE_CPU, require_cuda
from ...infra.cluster.workers import plan_workers
from ...infra.home import Home
from ...infra.storage.folder import Folder
from ...infra.storage.private import create_store
from ...model.backends.native.backend import check_new_model
from ...model.devices import gpu_problem
from ...model.export.formats import LIBRARIES
from ...model.libraries import need
from ...model.settings import ModelSettings
from ..models.references import REGISTERED, find, is_hub_name
from ..recipe.glossary import load_glossary
from ..recipe.inheritance import inherit
from ..recipe.metrics import RecipeMetrics
from ..recipe.schema import Recipe, dependencies, languages_to_read

READ_BYTES = 4 << 20  # This much of the local files is read here, and the rest by `ingest`.


def preflight(recipe: Recipe, is_dry: bool = False) -> None:
    """Raise InputError for whatever in a recipe and its files can be found wrong at once."""
    check_checksums(recipe.data.checksums)
    _check_text(recipe.data, recipe.sides)
    _check_other_pinned_files(recipe)
    dependencies(recipe.depends_on)
    _check_cleaning(recipe)
    for function in RecipeMetrics(recipe.evaluate).functions().values():
        function.check()
    load_glossary(recipe.decode, recipe.directions)
    if recipe.vocab.model:
        read_model(recipe.vocab.model, lossless=recipe.learns_from_text_alone)
    _check_exports(recipe)
    check_model(recipe)
    if recipe.evaluate.comet and cluster_address() is None:
        from ...model.metrics.comet import require_comet

        require_comet()
    for source in recipe.data.train:
        if source.model and not (source.model.startswith(REGISTERED) or is_hub_name(source.model)):
            find(source.model, Home.find())
    check_compute(recipe, is_dry)


def _check_cleaning(recipe: Recipe) -> None:
    """Refuse a rule that cannot be applied, and a filter or a step whose file does not load."""
    settings = recipe.clean
    user_filter = UserCode.read("clean.filter", settings.filter) if settings.filter else None
    for sides in recipe.directions:
        Rules(settings, sides, user_filter)
    modules: dict[str, ModuleType] = {}
    for source in recipe.data.train:
        for step in read_steps(settings.steps, source.steps):
            step.load(modules)


def _check_exports(recipe: Recipe) -> None:
    """Refuse an export that cannot express the recipe's model, or whose library is missing."""
    for export in recipe.export.each():
        export.check(recipe.decode)
        if not recipe.finetune.model:  # A parent's backend is asked when the recipe inherits.
            check_new_model(recipe.model, recipe.data.is_multilingual, export.format)
        if cluster_address() is None:  # On a cluster, it is the workers that need the library.
            need(LIBRARIES[export.format], export.format)


def check_model(recipe: Recipe) -> None:
    """Refuse a parent that does not suit the recipe, or a network that breaks the contract."""
    code = recipe.code()
    if recipe.finetune.model:
        _check_parent(recipe, recipe.finetune.model, code)
    elif recipe.model.network or recipe.model.attention != ModelSettings.attention:
        from ...model.backends.native.building import new_network
        from ...model.network.contract_check import try_out

        try_out(recipe.model, partial(new_network, code=code))


def _check_parent(recipe: Recipe, reference: str, code: bytes) -> None:
    """Find a parent, and hold the recipe to it. One that is slow to read is left to `vocab`."""
    if reference.startswith(REGISTERED):
        return
    found = find(reference, Home.find(), trust_code=bool(code))
    if found.reads_quickly:
        parent = found.read()
        if not parent.backend.can_be_fitted:  # Fitting it would import its library.
            inherit(recipe, code, parent)


def check_compute(recipe: Recipe, is_dry: bool = False) -> None:
    """Refuse a cluster's address, or a device or a number of workers that this machine lacks.

    A dry run may ask for more than this machine has, since the run may be meant for another.
    """
    check_address()
    compute = recipe.compute
    if cluster_address() is not None:
        return
    if compute.device == "auto" and (problem := gpu_problem()):
        raise InputError(f"{problem} {TO_THE_CPU}")
    if is_dry:
        return
    if compute.device == "cuda":
        require_cuda()
    if compute.workers or compute.device == "cuda":
        from ..planning.hardware import local_resources  # This imports PyTorch.

        plan_workers(compute, [local_resources()], can_grow=False)


def check_servers(environment: Mapping[str, str] = os.environ) -> None:
    """Raise RunError unless the MLflow and Prefect servers that the environment names answer.

    So a mistyped address is found now, and not after minutes of an engine's retries.
    """
    check_proxies()
    for variable, page in {"MLFLOW_TRACKING_URI": "/version", "PREFECT_API_URL": ""}.items():
        url = environment.get(variable, "")
        if url.startswith(("http://", "https://")):
            try:
                answer = httpx.get(url.rstrip("/") + page, timeout=10).text
                if page and re.fullmatch(r"[012]\.\d+\.\S+", answer):
                    raise RunError(f"{variable} is MLflow {answer}, and attnflow needs MLflow 3.")
            except (httpx.TransportError, httpx.InvalidURL) as error:
                if "SSL" not in str(error):  # Whom to trust is a setting of each engine's own.
                    raise RunError(f"{variable}: no answer from {shown(url)}: {error}") from None


def check_store(store: Folder) -> None:
    """Create the store if need be, and raise InputError unless a file can be written to it."""
    name = uuid.uuid4().hex
    try:
        create_store(store)
        (store / "probes").write(name, b"")
        (store / "probes").remove(name)
    except OSError as error:
        raise InputError(f"compute.storage: cannot write to {store}: {error}") from None


def check_store_untouched(store: Folder) -> None:
    """Refuse what `check_store` would, but make no folder on a disk."""
    if not store.on_disk:
        check_store(store)
        return
    path = Path(store.path)
    nearest = next(folder for folder in (path, *path.parents) if os.path.lexists(folder))
    if not nearest.is_dir():
        raise InputError(f"compute.storage: cannot write to {store}: {nearest} is not a folder.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"compute.storage: cannot write to {store}: {nearest} is read-only.")


def _check_text(data: DataSettings, sides: Languages) -> None:
    """Check the checksums of local files, and refuse a small set that has too little text."""
    if data.mirror and not Path(data.mirror).is_dir():
        raise InputError(f"data.mirror: {data.mirror} is not a folder.")
    budget = READ_BYTES
    for name, sources in reversed(data.to_read.items()):  # The small sets come first.
        local = [source for source in sources if _is_local(source) and not source.model]
        pairs = 0
        is_read_whole = len(local) == len(sources)
        parts = []
        for source in local:
            for languages in languages_to_read(data, source):
                matches = locate(source, languages or sides)
                _check_no_further_match(matches, data.checksums)
                parts += [(part, languages or sides) for part in matches]
        locations = [location for part, _ in parts for location in part.locations]
        for location in dict.fromkeys(locations):
            if checksum := pinned(location, data.checksums):
                verify(Path(location), checksum)
        if data.is_multilingual:  # Here a file may well lack some direction.
            continue
        for part, languages in parts:
            size = sum(Path(location).stat().st_size for location in part.locations)
            if size <= budget:
                budget -= size
                pairs += _usable_pairs(part, languages)
            else:
                is_read_whole = False
        if is_read_whole and not pairs:
            unit = "pair of sentences" if sides.unit == "pair" else sides.unit
            raise InputError(
                f"The {name} set has no {unit}. `attnflow inspect` shows what is read."
            )
        if is_read_whole and name == "train" and data.split_off and pairs < FEWEST_TO_SPLIT:
            raise too_small_to_split(pairs, data.split_off, sides.unit)


def _check_no_further_match(matches: list[Part], checksums: Mapping[str, str]) -> None:
    """Refuse a glob that matches files which are pinned by their paths, and another that is not."""
    files = [part.locations[0] for part in matches]
    unpinned = [file for file in files if not pinned(file, checksums)]
    if unpinned and any(file in checksums for file in files):
        raise InputError(
            f"{unpinned[0]} is not in data.checksums, which lists the other files that its pattern "
            "matches. Move it away, or add its SHA-256 there."
        )


def _check_other_pinned_files(recipe: Recipe) -> None:
    """Hold the glossary, a given vocabulary and the files of `depends_on` to their checksums."""
    checksums = recipe.data.checksums
    for file in (recipe.decode.glossary, recipe.vocab.model, *recipe.depends_on):
        if isinstance(file, str) and file in checksums:
            verify(Path(file), checksums[file])


def _is_local(source: Source) -> bool:
    """Return whether all of a source's files are on this machine."""
    return not any(map(is_address, [source.path] if isinstance(source.path, str) else source.path))


def _usable_pairs(part: Part, sides: Languages) -> int:
    """Read a local file, or two aligned ones, and count the pairs that have both sides."""
    files = [InputFile(Path(location), location) for location in part.locations]
    return Survey().add("", read_pairs(files, part.options, sides), sides)
