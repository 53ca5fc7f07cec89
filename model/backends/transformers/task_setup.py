"""Fitting a checkpoint to a task, its languages and a prompt. Its weights stay as they are."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from .... import InputError
from ...folder import ModelFolder
from ...settings import DecodeSettings
from ...tasks import Task
from ...vocabulary.directions import Direction
from ...vocabulary.files import pack, unpack
from ...vocabulary.tokenizer import DIRECTIONS, SPACES
from .definition import CAUSAL, CLASSIFIER, MASKED, SEQ2SEQ, Definition
from .library import class_name, files_of, is_encoder, tokenizer_from
from .prompts import (
    frame_for,
    frames_for,
    require_learnt_direction,
    set_languages,
    spaces_for,
    usual_prompt,
)

USUAL_LENGTH = 1024  # the most that model.max_length is, unless a recipe asks for more
Model = tuple[ModelFolder, DecodeSettings]


class Use(NamedTuple):
    """What is left out stays as it is."""

    task: Task | None = None
    source: str | None = None
    target: str | None = None
    prompt: str | None = None
    directions: tuple[Direction, ...] = ()  # to learn several

    def described(self) -> dict[str, Any]:
        """For a key."""
        return self._asdict() | {"task": self.task and self.task.described()}


def is_untuned_checkpoint(folder: ModelFolder) -> bool:
    """Whether its task and languages are still open. What attnflow has trained keeps its own."""
    return folder.settings.is_pretrained and not Definition.of(folder.code).tuned


def fitted_without_training(model: Model, use: Use, where: str) -> Model:
    """For a command that trains nothing. A task that its weights cannot do is not taken up."""
    folder, decode = model
    if not is_untuned_checkpoint(folder):
        return model
    task = use.task or folder.task
    if task.name == folder.task.name or not _can_do(task, Definition.of(folder.code)):
        use = use._replace(task=None)
    folder = fitted(folder, use, where)
    if folder.task.translates:
        require_learnt_direction(Definition.of(folder.code), (folder.source, folder.target), where)
    return folder, decode if folder.task == model[0].task else decode_for(folder)


def _can_do(task: Task, definition: Definition) -> bool:
    writes = task.has_references and definition.head in (SEQ2SEQ, CAUSAL)
    return writes or (task.open_ended and definition.head == CAUSAL)


def fitted(folder: ModelFolder, use: Use, where: str) -> ModelFolder:
    definition, task = Definition.of(folder.code), use.task or folder.task
    if task.has_labels and folder.task.has_labels:
        task = folder.task
    source, target = use.source or folder.source, use.target or folder.target
    use = use._replace(task=task, source=source, target=target)
    same = (task, source, target) == (folder.task, folder.source, folder.target)
    same = same and not (use.directions or definition.frames)
    if definition.longest and same and use.prompt in (None, definition.prompt):
        return folder
    try:
        return fit(folder, use)
    except InputError as error:
        raise type(error)(f"{where}: {error}.") from None


def fit(folder: ModelFolder, use: Use) -> ModelFolder:
    definition, task = Definition.of(folder.code), use.task or folder.task
    languages, config = (str(use.source), str(use.target)), definition.config
    head, tokenizer = head_for(task, config), tokenizer_from(unpack(folder.vocabulary))
    if task.noise and tokenizer.mask_token_id is None:
        raise InputError(f"its vocabulary has no mask, which the task {task.name} needs")
    frames = frames_for(tokenizer, config, head, sorted(map(" ".join, use.directions)))
    tokenizer.init_kwargs.pop(DIRECTIONS, None)
    tokenizer.init_kwargs |= {DIRECTIONS: list(frames)} if frames else {}
    set_languages(
        tokenizer, languages if task.translates else [getattr(tokenizer, "src_lang", "")] * 2
    )
    prompt = use.prompt or ""
    if task.has_references and not prompt:
        prompt = usual_prompt(tokenizer, config, head, languages if task.translates else None)
    frame = frame_for(tokenizer, config, head, prompt)
    tokenizer.init_kwargs[SPACES] = spaces_for(head, prompt)

    stated = (config.get(key) for key in ("max_position_embeddings", "n_positions"))
    positions = min(tokenizer.model_max_length, 2**20, *filter(None, stated))
    room = positions - max(
        max(len(each.before) + len(each.after) - bool(each.after), len(each.start))
        for each in (frame, *frames.values())
    )
    room = (room - 1) // 2 if head == CAUSAL and prompt else room  # text and answer share them
    if room < 8:
        raise InputError(f"the prompt leaves no room in the {positions} tokens that it reads")
    config = config | {"architectures": [class_name(head, config["model_type"])]}
    if head == CLASSIFIER:
        config["problem_type"] = "single_label_classification"
        if config.get("pad_token_id") is None:  # by which a decoder finds the end of a text
            config["pad_token_id"] = tokenizer.eos_token_id
    code = replace(
        definition,
        config=config,
        head=head,
        prompt=prompt,
        frame=frame,
        frames=frames,
        longest=room,
    )
    settings = replace(folder.settings, max_length=min(room, USUAL_LENGTH))
    vocabulary = pack(files_of(tokenizer))
    return ModelFolder(
        settings, *languages, folder.weights, vocabulary, task, code.code(), use.directions
    )


def head_for(task: Task, config: Mapping[str, Any]) -> str:
    kind, encoder = config["model_type"], is_encoder(config)
    own = SEQ2SEQ if config.get("is_encoder_decoder") else MASKED if encoder else CAUSAL
    by_stacks: dict[tuple[str, ...], str] = {("encoder",): MASKED, ("decoder",): CAUSAL}
    wanted = CLASSIFIER if task.has_labels else by_stacks.get(task.stacks, SEQ2SEQ)
    if task.has_references and own == CAUSAL:  # it completes a prompt
        wanted = CAUSAL
    if wanted not in (own, CLASSIFIER) or not class_name(wanted, kind):
        family = {SEQ2SEQ: "encoder-decoder", MASKED: "encoder-only", CAUSAL: "decoder-only"}[own]
        raise InputError(f"this {kind} model is {family}, and cannot learn the task {task.name}")
    return wanted


def decode_for(folder: ModelFolder) -> DecodeSettings:
    """The search that its generation settings ask for."""
    definition = Definition.of(folder.code)
    if not folder.task.has_references:
        return folder.task.default_decode
    asked, most = definition.generation, 0
    if definition.head == SEQ2SEQ and not folder.task.translates and asked.get("max_length"):
        most = max(1, asked["max_length"] - len(definition.frame.start) - 1)
    penalty = asked.get("length_penalty")
    return DecodeSettings(
        beam=asked.get("num_beams") or 1,
        length_penalty=1.0 if penalty is None else max(0.0, float(penalty)),
        penalty_form="fairseq",
        stop_early=asked.get("early_stopping") is True,
        max_tokens=most,
        max_extra_tokens=max(most, DecodeSettings.max_extra_tokens),
    )
