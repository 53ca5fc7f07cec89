"""Every command and flag."""

import argparse
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from ... import __version__

METRICS = ("bleu", "chrf", "chrfpp", "ter")
ALARMS = ("failed", "rejected", "out-of-time", "missed")
MODEL = "a model folder, a run, models:/name@champion, or a checkpoint's folder or hub name"
AddArgument = Callable[..., Any]  # one command's `add_argument`
AddCommand = Callable[..., AddArgument]  # `_add_command`, for one parser


def parse(argv: list[str] | None) -> argparse.Namespace:
    """Parse a command line. Without a command, print the help and exit."""
    parser = build()
    arguments, rest = parser.parse_known_args(argv)
    # argparse stops collecting words that are optional at the first flag.
    words = getattr(arguments, "overrides", getattr(arguments, "texts", None))
    has_unknown_flag = any(word[:1] == "-" and word != "-" for word in rest)
    if words is not None and not has_unknown_flag:
        words += rest
    elif len(rest) == 1 and not has_unknown_flag and getattr(arguments, "prompt", None) == "":
        (arguments.prompt,) = rest
    elif rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if "handler" not in arguments:
        parser.print_help()
        sys.exit(0)
    return arguments


def build() -> argparse.ArgumentParser:
    """Build the parser of all commands, in the order in which the help lists them."""
    parser = argparse.ArgumentParser(
        prog="attnflow",
        description="Raw text to a trained, averaged, scored and registered Transformer.",
        epilog="Start with: attnflow run demo",
    )
    parser.add_argument("--version", action="version", version=f"attnflow {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    command = partial(_add_command, commands)
    _add_recipe_commands(command)
    _add_model_commands(command)
    _add_scoring_commands(command)
    _add_housekeeping_commands(command)
    return parser


def _add_command(
    commands: Any, handler: str, summary: str, *, json: bool = False, name: str = ""
) -> AddArgument:
    """Add a command that runs `handler`, which is "module.function", and return its adder."""
    name = name or handler.split(".")[1]
    parser: argparse.ArgumentParser = commands.add_parser(name, help=summary, description=summary)
    parser.set_defaults(handler=handler, command=name)
    if json:
        parser.add_argument("--json", action="store_true", help="print the result as one object")
    return parser.add_argument


def _add_recipe_commands(command: AddCommand) -> None:
    """Add run, plan, sweep, recipes, init and inspect."""
    add = command("runs.run", "take a recipe through every stage that is not cached", json=True)
    _add_recipe_arguments(add)
    add("--until", metavar="STAGE", help="stop after this stage, such as clean or train")
    add("--rerun", metavar="STAGE", action="append", default=[], help="run it though it is cached")
    add("--dry-run", action="store_true", help="show what would run and why, and what it needs")

    add = command("plan.plan", "estimate a run's memory, time and storage", json=True)
    _add_recipe_arguments(add)
    add("--gpus", help="such as 8xH100, or 2x48GB:180TFLOPS for any card (default: this machine)")

    add = command("sweeps.sweep", "run variants of a recipe, and rank them", json=True)
    _add_recipe_arguments(add)
    add("--grid", metavar="key=a,b", action="append", default=[], help="values to try; repeatable")
    add("--seeds", metavar="N", type=int, nargs="+", help="run each variant once with each")
    add("--jobs", metavar="N", type=_positive, help="runs at a time (default: all that fit)")
    add("--dry-run", action="store_true", help="list the runs")

    add = command("files.recipes", "list the built-in recipes, or print a recipe in full")
    add("recipe", metavar="NAME", nargs="?", help="a built-in name or a YAML file")
    add("overrides", metavar="key=value", nargs="*")
    add("--schema", action="store_true", help="print the JSON Schema of recipes, for an editor")

    add = command("init.init", "write a recipe that fits your corpus and this machine")
    add("--train", metavar="FILE", nargs="+", required=True, help="the training text")
    add("--valid", metavar="FILE", nargs="+", help="default: split off from the training text")
    add("--test", metavar="FILE", nargs="+", help="default: split off from the training text")
    add("-o", "--output", default="recipe.yaml", help="default: recipe.yaml; - prints it")
    add("--from", dest="parent", metavar="MODEL", help="fine-tune this, such as google-t5/t5-small")
    add("--minutes", metavar="N", type=_positive, help="size the whole run to take about this long")
    _add_reading_flags(add)

    add = command("files.inspect", "show what the readers see in some files", json=True)
    add("files", metavar="FILE", nargs="+")
    add("--limit", metavar="N", type=_positive, help="read only the first N entries of each")
    _add_reading_flags(add)


def _add_model_commands(command: AddCommand) -> None:
    """Add translate, generate, classify, fill, summarize, serve and export."""
    add = command("models.translate", "translate lines of text, or a PO or XLIFF file")
    _add_line_arguments(add)
    _add_language_flags(add)
    _add_beam_flags(add)
    add("--sample", action="store_true", help="draw translations at random")
    _add_sampling_flags(add, "1")
    add("--ensemble", metavar="MODEL", action="append", default=[], help="one more model to ask")
    switch_off = partial(add, action="store_false", default=None)
    switch_off("--no-split", dest="split_sentences", help="do not split a paragraph into sentences")
    switch_off(
        "--no-mend", dest="mend_text", help="leave untidy text, numbers and repetition to the model"
    )
    add("--to", metavar="LANG", help="the language to ask a multilingual model for")
    add("--glossary", metavar="FILE", help="terms and their translations, as a table or TBX")
    add("--format", choices=["lines", "po", "xliff"], help="of the input (default: by its name)")
    add("--ray", action="store_true", help="share out the lines on Ray, at RAY_ADDRESS or here")

    add = command("models.generate", "continue a text with a language model")
    _add_model_arguments(add)
    add("prompt", metavar="PROMPT", nargs="?", default="", help="- reads standard input")
    add("--max-tokens", metavar="N", type=_positive, help="default: the run's, or 200")
    _add_sampling_flags(add, "the run's, or 0.8; 0 takes the likeliest token")

    _add_line_arguments(command("models.answer", "label lines of text", name="classify"))
    _add_line_arguments(
        command("models.answer", "fill in each <mask> in lines of text", name="fill")
    )
    add = command("models.answer", "summarize lines of text", name="summarize")
    _add_line_arguments(add)
    _add_beam_flags(add)
    add("--max-tokens", metavar="N", type=_positive, help="in a summary")

    add = command("serve.serve", "answer over HTTP with a model, and follow its alias")
    _add_model_arguments(add)
    add("--port", metavar="N", type=int, default=8000, help="default: 8000")
    add("--host", metavar="ADDRESS", default="127.0.0.1", help="any but 127.0.0.1 needs a token")
    add("--replicas", metavar="N", type=_positive, help="default: one for each GPU, or each node")
    add("--task", choices=_TaskNames(), metavar="TASK", help="for a public checkpoint: %(choices)s")
    _add_language_flags(add)

    add = command("exports.export", "write a model for CTranslate2 or for transformers")
    add("model", metavar="MODEL", help=MODEL)
    add("--format", choices=["ctranslate2", "huggingface"], required=True)
    usual = "default: fp32, or for huggingface the model's own"
    add("--precision", choices=["fp32", "bf16", "fp16", "int8"], help=usual)
    add("-o", "--output", metavar="FOLDER", required=True, help="a new or an empty folder")
    _add_language_flags(add)


def _add_scoring_commands(command: AddCommand) -> None:
    """Add evaluate, score, compare and attention."""
    add = command("evaluation.evaluate", "score models on test files, and compare them", json=True)
    add("models", metavar="MODEL", nargs="+", help=f"{MODEL}; each is tested against the first")
    add("--test", metavar="FILE", nargs="+", required=True, help="all are scored as one set")
    add("-o", "--output", metavar="FILE", default="evaluation.html", help="the report")
    add("--trust-code", action="store_true", help="run the Python file that a model holds")
    add("--glossary", metavar="FILE", help="terms and their translations, as a table or TBX")
    _add_beam_flags(add)
    _add_reading_flags(add, task=None)

    add = command("scores.score", "score translations, and test them against the first", json=True)
    add("hypotheses", metavar="HYP", nargs="+", help="one file for each system")
    add("--ref", metavar="FILE", action="append", required=True, help="once for each reference")
    add("--target", metavar="LANG", help="their language, for the tokenizer; default: by script")
    add("--metrics", nargs="+", choices=METRICS, help="default: all, but TER only if it is quick")
    add("--paper-bleu", action="store_true", help="also the paper's kind of BLEU; needs --target")
    add("--tokenized-bleu", action="store_true", help="also lowercased BLEU on Moses tokens")
    add("--comet", metavar="NAME", help="also COMET, with this model; needs --src")
    add("--src", metavar="FILE", help="the sentences that were translated")
    add("--encoding", default="utf-8")

    add = command("scores.compare", "test whether runs differ from the first, and how", json=True)
    add("baseline", metavar="RUN", help="its name, or the start of its MLflow id")
    add("runs", metavar="RUN", nargs="+")
    add("--set", metavar="NAME", action="append", default=[], help="default: all that they share")
    add("--sentences", metavar="N", type=_positive, default=3, help="how many changes to show")

    add = command("attention.attention", "draw where a model looks while it reads a text")
    _add_model_arguments(add)
    add("sentence", metavar="SENTENCE")
    add("--to", metavar="LANG", help="the language to ask a multilingual model for")
    add("--translation", metavar="TEXT", help="default: the model's own")
    add("--kind", choices=["cross", "encoder", "decoder"], help="default: the first it has")
    add("--layer", metavar="N", type=_positive, help="from 1 (default: the last)")
    add("--head", metavar="N", type=_positive, action="append", default=[], help="default: all")
    add("--style", choices=["heatmap", "lines"], default="heatmap", help="default: heatmap")
    add("-o", "--output", metavar="FILE", default="attention.svg", help=".svg, .html or .json")


def _add_housekeeping_commands(command: AddCommand) -> None:
    """Add status, retry, doctor, gc, ui and schedule."""
    add = command("runs.status", "list the runs, or show one with its stages", json=True)
    add("run", metavar="RUN", nargs="?", help="its name, or the start of its MLflow id")

    add = command("runs.retry", "finish a run, with its own recipe and inputs", json=True)
    add("run", metavar="RUN", help="its name, or the start of its MLflow id")
    add("overrides", metavar="compute.key=value", nargs="*")

    add = command("doctor.doctor", "check this machine or cluster, and time it", json=True)
    add("recipe", metavar="RECIPE", nargs="?", help="whose model to time (default: the paper's)")
    add("overrides", metavar="compute.key=value", nargs="*", help="such as compute.workers=2")

    add = command("gc.gc", "free what no run needs, and what was deleted in MLflow", json=True)
    add("--yes", action="store_true", help="delete without asking")
    add("--abandon", metavar="RUN", action="append", default=[], help="give up this unfinished run")

    add = command("ui.ui", "serve the MLflow and Prefect UIs, and run what is asked for there")
    add("--port", type=int, help="for MLflow, if it is free (default: its last, or 5000)")

    add = command("schedule.schedule", "schedule a recipe, or list or remove schedules", json=True)
    _add_recipe_arguments(add, nargs="?")
    add("--cron", help='when to run, such as "0 2 * * *"')
    add("--timezone", help="such as Europe/Berlin (default: this machine's)")
    add("--pool", help="deploy to this Prefect work pool, instead of serving from this process")
    add("--notify", metavar="BLOCK", help="a notification block of Prefect's: slack-webhook/team")
    add(
        "--notify-on",
        nargs="+",
        choices=(*ALARMS, "promoted", "unchanged", "cancelled"),
        metavar="OUTCOME",
        help="of %(choices)s (default: the first four)",
    )
    add("--keep", metavar="N", type=_positive, help="free the files of all but its last N runs")
    add("--list", action="store_true", help="show how each schedule and its champion stand")
    add("--remove", metavar="NAME", help="remove a schedule")


def _add_recipe_arguments(add: AddArgument, **options: str) -> None:
    """Add a recipe and its overrides."""
    add("recipe", metavar="RECIPE", help="a built-in name or a YAML file", **options)
    add("overrides", metavar="key=value", nargs="*", help="such as train.steps=2000")


def _add_model_arguments(add: AddArgument) -> None:
    """Add a model and `--trust-code`."""
    add("model", metavar="MODEL", help=MODEL)
    add("--trust-code", action="store_true", help="run the Python file that it holds, if any")


def _add_line_arguments(add: AddArgument) -> None:
    """Add the model, the input and the output of a command that answers lines."""
    _add_model_arguments(add)
    add("texts", metavar="TEXT", nargs="*", help="default: the lines of the input")
    add("-i", "--input", metavar="FILE", help="default: standard input")
    add("-o", "--output", metavar="FILE", help="default: standard output")
    add("--encoding", default="utf-8", help="of the input")
    add("--n-best", metavar="N", type=_positive, help="print N rows a line: number, score, answer")
    add("--json", action="store_true", help="print one object a line: text, confidence, problems")


def _add_beam_flags(add: AddArgument) -> None:
    """Add the flags of beam search."""
    add("--beam", metavar="N", type=_positive, help="default: the run's, or 4 for a folder")
    add("--length-penalty", metavar="X", type=float, help="default: the run's, or 0.6")
    add("--precision", choices=["fp32", "int8"], help="on a CPU (default: the run's, or fp32)")


def _add_sampling_flags(add: AddArgument, temperature: str) -> None:
    """Add the flags of sampling. `temperature` is the default that the help names."""
    add("--temperature", metavar="X", type=float, help=f"of the draws (default: {temperature})")
    add("--top-k", metavar="N", type=_positive, help="draw among the N likeliest tokens")
    add("--top-p", metavar="X", type=float, help="draw among the likeliest that add up to X")
    add("--seed", type=int, help="of the draws; the same seed gives the same text")


def _add_language_flags(add: AddArgument) -> None:
    """Add `--source` and `--target`."""
    add("--source", metavar="LANG", help="the language to translate from")
    add("--target", metavar="LANG", help="the language to translate into")


def _add_reading_flags(add: AddArgument, task: str | None = "translate") -> None:
    """Add the flags that say how to read a corpus's files. `task` is the default of `--task`."""
    task_help = f"one of %(choices)s (default: {task or 'that of the model'})"
    add("--task", choices=_TaskNames(), metavar="TASK", default=task, help=task_help)
    _add_language_flags(add)
    add("--encoding", default="utf-8", help="unless a byte order mark says otherwise")
    add("--format", help="where a file's name does not tell")
    add("--columns", metavar=("SOURCE", "TARGET"), nargs=2, help="by name, or counted from 1")
    add("--column", metavar="TEXT", help="a table's one column of documents")
    documents = ["passages", "lines", "paragraphs", "file"]
    add("--documents", choices=documents, default="passages", help="what one is, in plain text")
    add("--label-until", metavar="TEXT", help="keep only what stands before this in a label")
    add("--separator", help="of a table's columns")
    add("--quoted", choices=["true", "false"], help="whether a table's fields may be in quotes")
    add("--keep-codes", action="store_true", help="keep the inline codes of TMX and XLIFF as tags")
    add("--sheet", help="of a workbook")
    add("--member", help="what to read inside an archive")


class _TaskNames:
    """The choices of `--task`, which are imported only when a command needs them."""

    def __iter__(self) -> Iterator[str]:
        from ...model.tasks import TASKS

        return iter(TASKS)


def _positive(text: str) -> int:
    """Parse a flag's value as a whole number from 1."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number from 1, not {text!r}")
    return int(text)
