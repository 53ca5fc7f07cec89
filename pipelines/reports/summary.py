"""The lines with which a run ends on the terminal."""

from ...data.text.normalization import tidy
from ...model.metrics import Scores
from ...model.metrics.names import headline, main_key, metric_for, metrics_in, with_interval
from ..console.terminal import NAME_WIDTH, Terminal, near
from ..recipe.schema import Recipe
from ..records.record import Record
from .directions import by_direction
from .presentation import how_to_review

SAMPLE_CHARACTERS = 300


def summarize(record: Record, terminal: Terminal) -> None:
    """Print a run's scores, a few of its model's answers, and what the user can do next."""
    recipe = Recipe.model_validate(record.recipe)
    terminal.say()
    _show_scores(record, recipe, terminal)
    for sample in record.samples:
        question, answer = (tidy(text)[:SAMPLE_CHARACTERS] for text in sample)
        terminal.say((f"  {question}\n", "dim"), f"  {answer}\n")
    _show_next_steps(record, recipe, terminal)


def _show_scores(record: Record, recipe: Recipe, terminal: Terminal) -> None:
    """Print a line of scores for each set and direction, and then the main score's signature."""
    rows = by_direction(record.scores, means=True)
    width = max([NAME_WIDTH, *map(len, rows)])
    for name, scores in rows.items():
        leaks = _leak_remark(record, recipe, name, scores)
        figures = (_figures(scores), "bold")
        terminal.say(f"  {name:<{width}} ", figures, _near_copy_remark(scores), (leaks, "dim"))
    if record.scores:
        terminal.say((f"  {'':<{width}} {record.scores['valid']['signature']}\n", "dim"))


def _figures(scores: Scores) -> str:
    """Format a set's scores on one line. The main metric and its variants get their intervals."""
    main = metric_for(main_key(scores))
    figures = []
    for key, metric in metrics_in(scores).items():
        has_interval = key == main.key or headline(scores) in key
        value = with_interval(scores, key) if has_interval else metric.written(scores[key])
        figures.append(f"{metric.title} {value}")
    if (before := scores.get(f"parent_{main.key}")) is not None:
        figures.append(f"before fine-tuning: {main.title} {main.written(before)}")
    return "  ".join(figures)


def _near_copy_remark(scores: Scores) -> str:
    """Give a set's share of near copies, the BLEU of its other lines, and that of a lookup."""
    if "near_copies" not in scores:
        return ""
    figures = [f"near copies {scores['near_copies']:.1%}"]
    for part in ("novel", "lookup"):
        if scores[part]["bleu"] is not None:
            figures.append(f"{part} BLEU {scores[part]['bleu']:.2f}")
    return f"  ({', '.join(figures)})"


def _leak_remark(record: Record, recipe: Recipe, name: str, scores: Scores) -> str:
    """Say how much training text repeats a held-out set and what became of it, if there is any."""
    count = scores.get("leaks")
    if not count:
        return ""
    inherited = record.stages["clean"].facts.get("inherited_leaks", {}).get(name)
    if inherited:
        return f"  THE PARENT WAS TRAINED ON {inherited:,} OF ITS {recipe.sides.unit.upper()}S"
    is_removed = recipe.clean.drop_leaks or name in recipe.data.split_off
    fate = "removed" if is_removed else "KEPT IN THE TRAINING TEXT"
    return f"  training {recipe.sides.unit}s that repeat it: {count:,}, {fate}"


def _show_next_steps(record: Record, recipe: Recipe, terminal: Terminal) -> None:
    """Print how to use the run's model, where its files are, and how to review or finish it."""
    if record.model:
        verb = recipe.as_task().command
        command = f"attnflow {verb} {record.name}"
        if recipe.data.is_multilingual:
            command += f" --to {recipe.sides.target}"
        terminal.say(f"{verb.title() + ':':<12}", (command, "cyan"))
    for name, export in record.exports.items():
        terminal.say("Exported:   ", (near(export["path"]), "cyan"), (f"  {name}", "dim"))
    if not record.registered:
        terminal.say("Finish:     ", (f"attnflow retry {record.name}", "cyan"))
    if "evaluate" in record.stages:
        terminal.say("Report:     ", (near(record.stages["evaluate"].facts["report"]), "cyan"))
    terminal.say("Review:     ", *how_to_review(record))
