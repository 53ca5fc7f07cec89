"""Writing a recipe that fine-tunes a model on a corpus."""

from ...model.backends.finetuning import EPOCHS
from ...model.planning.workload import Workload
from ...model.settings import LoraSettings
from ...model.tasks import TASKS
from ..console.terminal import quantity
from .job import SEARCH, Job, yaml_value
from .timing import Timing

LORA_HINT = "  # lora: {rank: 16}  # trains small adapters, in far less memory\n"
RECOMPUTE = "\ncompute:\n  activation_checkpointing: true  # to fit this machine\n"


def tuning_recipe(job: Job, reference: str, workload: Workload) -> tuple[str, float]:
    """Return a recipe that fine-tunes a model, as YAML, and the seconds its run should take.

    The recipe has the workload's adapters and activation checkpointing, if that has any.
    """
    task = TASKS[job.task]
    timing = Timing.of(
        job.machine,
        workload.outline,
        task.scoring_beam(task.default_decode),
        workload.lengths,
        job.survey.pairs,
        greedy=4 * min(job.valid, 200),
        searched=2 * (job.valid + job.test),  # before and after fine-tuning
    )
    epochs: float = EPOCHS - task.sizing.spared_epochs
    if job.minutes:
        epochs = float(f"{timing.epochs_in(job.minutes):.2g}")
    augmentation = job.augmentation()
    search = SEARCH if task.scoring_beam(task.default_decode) > 1 else ""
    compute = RECOMPUTE if workload.activation_checkpointing else ""
    text = f"""{job.header()}
finetune:
  model: {yaml_value(reference)}  # {quantity(workload.outline.parameters)} parameters
{_lora_line(workload.outline.lora)}
# The rate, the batches, the warm-up and the validations follow from the model and the text.
train:
  epochs: {epochs:g}
{augmentation}{search}{compute}"""
    return text, timing.seconds(epochs)


def _lora_line(lora: LoraSettings | None) -> str:
    """Return the line of `finetune` that asks for these adapters, or else hints at some."""
    if lora is None:
        return LORA_HINT
    base = f", base: {lora.base}" if lora.base else ""
    return f"  lora: {{rank: {lora.rank}{base}}}  # without this, it would not fit this machine\n"
