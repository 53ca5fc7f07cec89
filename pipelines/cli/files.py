"""The commands `recipes` and `inspect`, which start no engine."""

import json
import sys
from argparse import Namespace

from ...data.source import Source
from ...data.survey import Survey
from ..console.terminal import Terminal, plural
from ..recipe.layers import built_in_names, to_yaml
from ..recipe.loading import load_recipe
from ..recipe.reference import json_schema
from .reading import entries, sides_of, sources_of


def recipes(arguments: Namespace) -> None:
    """Print the built-in recipes, every setting of one recipe, or the JSON schema of recipes."""
    if arguments.schema:
        print(json.dumps(json_schema(), indent=1))
    elif arguments.recipe:
        print(to_yaml(load_recipe(arguments.recipe, arguments.overrides).document()), end="")
    else:
        width = max(map(len, built_in_names()))
        for name in built_in_names():
            print(f"{name:<{width}}  {load_recipe(name).description}")


def inspect(arguments: Namespace) -> None:
    """Print how many pairs the given files hold, what was skipped, and a sample."""
    sources = sources_of(arguments.files, arguments)
    survey, counts = survey_of(sources, arguments, arguments.limit)
    if arguments.json:
        result = {"pairs": survey.pairs, "skipped": survey.skipped, "sample": survey.sample}
        alignment = {"judged": survey.judged, "misaligned": survey.misaligned}
        print(json.dumps(result | {"files": counts, "mended": survey.mended} | alignment))
        return
    out = Terminal(sys.stdout)
    sides = sides_of(arguments)
    for name, pairs in counts.items():
        out.say(f"{pairs:>11,}  {name}")
    out.say((plural(survey.pairs, f"usable {sides.unit}"), "bold"))
    for reason, count in survey.skipped.most_common():
        out.say(f"{count:,} skipped as {reason}, the first at {survey.first_skipped[reason]}")
    if survey.misaligned:
        out.say(
            f"{survey.misaligned:,} of the {survey.judged:,} pairs that were judged look "
            "misaligned, and a run drops such pairs"
        )
    if survey.mended:
        out.say(f"{survey.mended:,} with garbled text mended, the first at {survey.first_mended}")
    for source, target in survey.sample:
        out.say((f"\n{sides.source}  ", "dim"), source[:300])
        if target:
            out.say((f"{sides.target}  ", "dim"), target[:300])


def survey_of(
    sources: list[Source], arguments: Namespace, limit: int | None = None
) -> tuple[Survey, dict[str, int]]:
    """Read up to `limit` entries of each file; return their statistics and each file's pairs."""
    sides = sides_of(arguments)
    survey = Survey()
    counts = {}
    for name, items in entries(sources, sides, limit):
        counts[name] = survey.add_with_alignment(name, items, sides)
    for warning in survey.warnings:
        Terminal().warn(warning)
    return survey, counts
