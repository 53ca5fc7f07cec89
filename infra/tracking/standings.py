"""How each version stands towards `champion`, written on its page and on those of its runs.

This reads the registry's state and writes only what people read, so it needs no lock.
"""

from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple, Self

from mlflow.entities import Run
from mlflow.entities.model_registry import ModelVersion

from . import history
from .descriptions import STANDING, describe_run, on_top
from .errors import ABSENT, ignoring
from .registry import LONGEST_DESCRIPTION, REGISTERED, Registry, every_page, is_made_by
from .rollbacks import known_rollbacks, rollback_of

LAST_CONTEST = "champion.last_contest"  # a tag of a version: the standing that a run gave it


class Title(StrEnum):
    """The words with which a version's page and its runs' pages open."""

    WON = "Won"
    LOST = "Lost"
    REJECTED = "Rejected"
    REPLACED = "Replaced"
    CHOSEN = "Chosen"
    ROLLED_BACK = "Rolled back"
    NOT_CHAMPION = "Not the champion"
    DELETED = "Deleted"


class Standing(NamedTuple):
    """The latest decision about a version, with its reason as a sentence in Markdown."""

    title: str
    reason: str

    @classmethod
    def parse(cls, text: str) -> Self:
        """Return the standing that `str` has written."""
        title, _, reason = text.partition(". ")
        return cls(title, reason)

    def __str__(self) -> str:
        return f"{self.title}. {self.reason}"


def record_contest(registry: Registry, version: ModelVersion, standing: Standing) -> None:
    """Store on a version how a run's contest has left it."""
    registry.tag(version, LAST_CONTEST, str(standing))


def refresh_pages(registry: Registry) -> None:
    """Bring the descriptions of a registered model's versions and runs up to date."""
    versions = {int(version.version): version for version in registry.versions()}
    standings = _standings(registry, versions) if versions else {}
    for number, version in versions.items():
        before = version.description or ""
        after = on_top(history.without_rollback_notes(before), str(standings[number]))
        if after != before and len(after) <= LONGEST_DESCRIPTION:
            registry.client.update_model_version(registry.name, version.version, after)
    for run in _active_runs(registry, list(versions.values())):
        tags = dict(run.data.tags)
        number_text = tags.get(REGISTERED, "").removeprefix(f"models:/{registry.name}/")
        if number_text.isdigit():
            number = int(number_text)
            standing = Standing(Title.DELETED, f"A person deleted version {number}.")
            if number in versions and is_made_by(versions[number], run):
                standing = standings[number]
            if tags.get(STANDING) != str(standing):
                tags[STANDING] = str(standing)
                registry.client.set_tag(run.info.run_id, STANDING, tags[STANDING])
        describe_run(registry.client, run.info.run_id, tags)


def _standings(registry: Registry, versions: dict[int, ModelVersion]) -> dict[int, Standing]:
    """Return the standing of each version, by its number."""
    champion = registry.champion()
    rollbacks = known_rollbacks(registry)
    standings = {}
    for number, version in versions.items():
        if champion and number == int(champion.version):
            standings[number] = _of_champion(registry, version, set(rollbacks.values()))
        elif taken_from := rollback_of(registry, version, rollbacks):
            standings[number] = _rolled_back(number, taken_from)
        else:
            standings[number] = _of_other(version)
    return standings


def _of_champion(registry: Registry, version: ModelVersion, rolled_back: set[str]) -> Standing:
    """Return whether the champion won its place, or got it from a person."""
    number = int(version.version)
    if LAST_CONTEST in version.tags:
        contest = Standing.parse(version.tags[LAST_CONTEST])
        if contest.title == Title.WON:
            return contest
    elif (promoted := history.last_promoted(registry)) and promoted[0] == number:
        return Standing(Title.WON, f"A run made version {number} the champion.")
    others = sorted(rolled_back - {f"version {number}"}, key=lambda name: (len(name), name))
    instead = f", and has rolled back {', '.join(others)}" if others else ""
    return Standing(Title.CHOSEN, f"A person gave `champion` to version {number}{instead}.")


def _rolled_back(number: int, taken_from: str) -> Standing:
    """Return the standing of a version whose weights lost the alias in the version `taken_from`."""
    if taken_from != f"version {number}":
        taken_from += f", whose weights version {number} has"
    reason = f"A person took `champion` from {taken_from}, so no run promotes it again."
    return Standing(Title.ROLLED_BACK, reason)


def _of_other(version: ModelVersion) -> Standing:
    """Return the standing of a version that is neither the champion nor rolled back."""
    contest = Standing.parse(version.tags.get(LAST_CONTEST, ""))
    if contest.reason and contest.title != Title.WON:
        return contest
    return Standing(Title.NOT_CHAMPION, f"Version {version.version} does not have the alias.")


def _active_runs(registry: Registry, versions: list[ModelVersion]) -> Iterator[Run]:
    """Yield the runs of the model's experiment, and of that of its newest version."""
    experiments = set()
    if experiment := registry.experiment():
        experiments.add(experiment.experiment_id)
    newest = max(versions, key=lambda version: int(version.version), default=None)
    if newest and (run := registry.run_of(newest)):
        experiments.add(run.info.experiment_id)
    with ignoring(ABSENT):
        if experiments:
            yield from every_page(registry.client.search_runs, sorted(experiments))
