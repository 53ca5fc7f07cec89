"""The lines with which a run ends on the terminal."""

from ...data.text.normalization import tidy
from ...model.metrics.names import METRICS, headline, with_interval
from ..console.terminal import NAME_WIDTH, Terminal, near
from ..recipe.schema import Recipe
from ..records.record import Record
from .directions import by_direction
from .presentation import how_to_review


def summarize(record: Record, terminal: Terminal) -> None:
    recipe = Recipe.model_validate(record.recipe)
    rows = by_direction(record.scores, means=True)
    width = max([NAME_WIDTH, *map(len, rows)])
    terminal.say()
    for name, scores in rows.items():
        main = headline(scores)
        figures = "  ".join(
            f"{each.title} "
            + (with_interval(scores, key) if main in key else each.written(scores[key]))
            for key, each in METRICS.items()
            if key in scores
        )
        if (before := scores.get(f"parent_{main}")) is not None:
            metric = METRICS[main]
            figures += f"  before fine-tuning: {metric.title} {metric.written(before)}"
        removed = recipe.clean.drop_leaks or name in recipe.data.split_off
        fate = "removed" if removed else "KEPT IN THE TRAINING TEXT"
        count, unit = scores.get("leaks"), recipe.sides.unit
        leaks = f"  training {unit}s that repeat it: {count:,}, {fate}" if count else ""
        terminal.say(f"  {name:<{width}} ", (figures, "bold"), (leaks, "dim"))
    if record.scores:
        terminal.say((f"  {'':<{width}} {record.scores['valid']['signature']}\n", "dim"))
    for question, answer in record.samples:
        terminal.say((f"  {tidy(question)[:300]}\n", "dim"), f"  {tidy(answer)[:300]}\n")
    if record.model:
        command = recipe.as_task().command
        to = f" --to {recipe.sides.target}" * recipe.data.is_multilingual
        terminal.say(
            f"{command.title() + ':':<12}", (f"attnflow {command} {record.name}{to}", "cyan")
        )
    for name, export in record.exports.items():
        terminal.say("Exported:   ", (near(export["path"]), "cyan"), (f"  {name}", "dim"))
    if not record.registered:
        terminal.say("Finish:     ", (f"attnflow retry {record.name}", "cyan"))
    if "evaluate" in record.stages:
        terminal.say("Report:     ", (near(record.stages["evaluate"].facts["report"]), "cyan"))
    terminal.say("Review:     ", *how_to_review(record))
