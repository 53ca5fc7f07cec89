"""A plan as lines for a person, and as an object for a program."""

from dataclasses import asdict
from typing import Any

from ..console.terminal import plural, quantity, size
from .plan import Plan

MEMORY_LABELS = {
    "weights": "weights",
    "gradients": "gradients",
    "optimizer": "the optimizer's state",
    "working_copies": "working copies of weights and gradients",
    "activations": "activations",
    "logits": "logits",
    "checkpoint": "a checkpoint that is being written",
    "runtime": "the runtime",
}
COUNTED = ("weights", "gradients", "optimizer", "checkpoint")
UNITS = (("day", 86_400), ("hour", 3600), ("minute", 60))


def as_json(plan: Plan) -> dict[str, Any]:
    """Return a plan as plain values."""
    workload = plan.training.workload
    placement = plan.placement
    memory = asdict(placement.memory)
    return {
        "parameters": workload.outline.parameters,
        "trained_parameters": workload.outline.trained,
        "hardware": plan.hardware.title,
        "workers": placement.devices.workers,
        "sharding": "full" if placement.sharded else "none",
        "bytes_per_worker": placement.memory.total,
        "memory": {name: memory[name] for name in MEMORY_LABELS},
        "mapped_bytes": placement.memory.mapped,
        "host_bytes": plan.host_bytes,
        "scoring_bytes": plan.scoring_bytes,
        "available_bytes": placement.devices.free,
        "fits": plan.fits,
        "remedies": [remedy._asdict() for remedy in plan.remedies],
        "steps": workload.settings.steps,
        "seconds": round(plan.seconds),
        "store_bytes": plan.store_bytes,
        "estimates": estimates(plan),
    }


def as_lines(plan: Plan) -> list[str]:
    """Return the whole plan as a table of labels and facts."""
    outline = plan.training.workload.outline
    trained = "all" if outline.trained == outline.parameters else quantity(outline.trained)
    sharding = "full" if plan.placement.sharded else "none"
    rows = {
        "model": [f"{quantity(outline.parameters)} parameters, {trained} trained"],
        "hardware": [plan.hardware.title],
        "sharding": [sharding],
        "memory": [_memory_line(plan), *_memory_parts(plan)],
        "fits": _verdict(plan),
        "time": [_time_line(plan)],
        "store": [f"up to about {size(plan.store_bytes)}"],
        "estimates": estimates(plan),
    }
    return _table(rows)


def as_summary(plan: Plan) -> list[str]:
    """Return the few lines of a plan that a dry run shows."""
    sharded = ", sharded" if plan.placement.sharded else ""
    rows = {
        "hardware": [plan.hardware.title + sharded],
        "memory": [_memory_line(plan)],
        "fits": _verdict(plan),
        "time": [f"{_time_line(plan)}, if nothing is cached"],
        "estimates": ["These are rough. `attnflow plan` says what they rest on.", *_caveats(plan)],
    }
    return _table(rows)


def estimates(plan: Plan) -> list[str]:
    """Return the sentences that say which figures are estimates, and what they assume."""
    if plan.hardware.devices.kind == "cuda":
        basis = "the card's peak speed. No GPU has checked it, or the memory"
    else:
        basis = "this machine's measured peak speed"
    return [
        "Parameters and their state are counted. The rest of the memory is an estimate.",
        f"The time is a rough estimate from {basis}.",
        *plan.training.assumptions,
        *_caveats(plan),
    ]


def _caveats(plan: Plan) -> list[str]:
    """Return the sentence, if any, on how the plan's hardware differs from what was asked for."""
    return [plan.hardware.caveat] if plan.hardware.caveat else []


def rough_duration(seconds: float) -> str:
    """Format an estimated time in its largest fitting unit, such as "40 minutes" or "3 days"."""
    for unit, length in UNITS:
        if seconds >= 2 * length:
            return plural(int(float(f"{round(seconds / length):.2g}")), unit)
    return plural(max(1, round(seconds / 60)), "minute")


def _memory_line(plan: Plan) -> str:
    """Return the line that says what a worker needs, and what it has."""
    placement = plan.placement
    return f"about {size(placement.memory.total)} a worker, of {size(placement.devices.free)}"


def _memory_parts(plan: Plan) -> list[str]:
    """Return a line for each thing that a worker holds, and for what lies beside that."""
    placement = plan.placement
    memory = asdict(placement.memory)
    share = plan.training.workload.share_of(placement.devices.workers)
    tokens = min(share, placement.micro_batch_tokens)
    labels = MEMORY_LABELS | {"activations": f"activations of {tokens:,} tokens a side"}
    lines = []
    for name, label in labels.items():
        if memory[name]:
            remark = "" if name in COUNTED else " (estimate)"
            lines.append(f"{size(memory[name]):>9}  {label}{remark}")
    if placement.memory.mapped:
        mapped = size(placement.memory.mapped)
        lines.append(f"and {mapped} of frozen weights, which are mapped from their files")
    if plan.host_bytes:
        lines.append(f"and {size(plan.host_bytes)} of the host's memory, for checkpoints")
    return lines


def _verdict(plan: Plan) -> list[str]:
    """Return the lines that say whether the run fits, and if not, what would."""
    if plan.fits:
        return ["yes"]
    lines = []
    if not plan.placement.fits:
        verdict = "no" if plan.placement.cannot_fit else "probably not, though a run would try"
        advice = "It would with any of:" if plan.remedies else "Choose a smaller model."
        lines.append(f"{verdict}. {advice}")
        for remedy in plan.remedies:
            lines.append(f"{size(remedy.bytes_per_worker):>9}  {remedy.change}")
    if not plan.scoring_fits:
        opening = "Also," if lines else "no. Training fits, but"
        lines.append(
            f"{opening} scoring the finished model takes {size(plan.scoring_bytes)} on one GPU. "
            "Use `--until average`, or a larger card."
        )
    return lines


def _time_line(plan: Plan) -> str:
    """Return the line that says how long the run and its steps would take."""
    steps = plural(plan.training.workload.settings.steps, "step")
    training = rough_duration(plan.training_seconds)
    return f"about {rough_duration(plan.seconds)}, with {training} for {steps}"


def _table(rows: dict[str, list[str]]) -> list[str]:
    """Return the lines of each row, with the row's label before its first."""
    return [
        f"{label if number == 0 else '':<10}{line}"
        for label, lines in rows.items()
        for number, line in enumerate(lines)
    ]
