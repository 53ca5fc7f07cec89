"""All of a model but its weights, and the interface of the backend that runs it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, TypeVar

from .confidence import ConfidenceFit
from .safetensors_format import NamedTensors
from .settings import DecodeSettings, LoraSettings
from .shape import NetworkShape
from .tasks import TRANSLATE, Task
from .vocabulary.alphabet import Alphabet
from .vocabulary.directions import Direction
from .vocabulary.tokenizer import Vocabulary
from .weights import Weights

if TYPE_CHECKING:
    from torch import Tensor

    from .network.base import Network

Model = TypeVar("Model", bound="ModelDescription")


class Use(NamedTuple):
    """The task, languages and prompt that a model is wanted for. What is left out stays."""

    task: Task | None = None
    source: str | None = None
    target: str | None = None
    prompt: str | None = None
    directions: tuple[Direction, ...] = ()  # These are given to learn several.
    will_train: bool = False  # Whether it is fine-tuned first, and so may lack the languages.

    def described(self) -> dict[str, Any]:
        """Return this use as plain values, for a cache key."""
        task = self.task.described() if self.task else None
        return self._asdict() | {"task": task}


class FinetuningRequest(NamedTuple):
    """What a recipe asks of its parent model, as far as some backend may have to refuse it."""

    task: Task
    settings: dict[str, Any]  # The keys of `model` that the recipe gives.
    has_prompt: bool
    lora: LoraSettings | None
    swaps_sides: bool
    pretrains: bool


@dataclass(frozen=True, kw_only=True)
class ModelDescription:
    """All of a model but its weights: its network, vocabulary, task, languages and decoding."""

    backend: "Backend"
    vocabulary: Vocabulary
    source: str
    target: str
    task: Task = TRANSLATE
    directions: tuple[Direction, ...] = ()  # A multilingual model's first is source to target.
    decode: DecodeSettings = field(default_factory=DecodeSettings)
    confidence_fit: ConfidenceFit | None = None

    @property
    def max_length(self) -> int:
        """The most tokens that the model reads at once."""
        return self.backend.max_length

    @property
    def all_directions(self) -> tuple[Direction, ...]:
        """The directions of a multilingual model, or else the one direction of this one."""
        return self.directions or ((self.source, self.target),)

    def fitted(self, use: Use, where: str) -> Self:
        """Return this model set up for a task, languages and a prompt, if its backend can."""
        return self.backend.fitted(self, use, where)

    def fitted_without_training(self, use: Use, where: str) -> Self:
        """Return this model set up for as much of a use as its present weights can serve."""
        return self.backend.fitted_without_training(self, use, where)

    def finished(self) -> Self:
        """Return this model as it is stored after training."""
        return self.backend.finished(self)


class Backend(ABC):
    """A model's architecture, together with the code that runs, fine-tunes and exports it.

    Whatever differs between our own layers, `transformers` and CTranslate2 is behind this
    interface. In every method, `model` is a description whose backend this is, and `where` names
    the model in messages.
    """

    name: ClassVar[str]
    description_file: ClassVar[str]  # The file of a folder that describes the model.
    format: ClassVar[int] = 7  # The version of that file.
    requirements: ClassVar[tuple[str, ...]] = ()  # The libraries needed beyond attnflow's own.
    changeable_settings: ClassVar[tuple[str, ...]] = ()  # The keys that fine-tuning may change.
    has_safetensors: ClassVar[bool] = True  # Whether the weights are in such files.
    can_be_fitted: ClassVar[bool] = False  # Whether `fitted` may change the model.
    may_overflow_in_fp16: ClassVar[bool] = False  # Whether it may have been trained in bf16.

    # Storing

    @abstractmethod
    def to_json(self) -> dict[str, Any]:
        """Return the architecture as it is written in a folder's description."""

    def files(self, model: ModelDescription) -> dict[str, bytes]:
        """Return the files that the backend adds to a model's folder."""
        return {}

    @property
    def precision(self) -> str:
        """The precision in which the model's weights are stored, such as `bf16`."""
        return "fp32"

    def as_stored(self, tensors: NamedTensors) -> NamedTensors:
        """Return trained or merged tensors in the model's precision, converted one at a time."""
        return tensors

    def cache_key(self) -> dict[str, Any]:
        """Return what decides the network beyond `recipe_settings`, for a cache key."""
        return {}

    @property
    def code_file(self) -> str:
        """The name of the user's Python file that the network runs, or an empty string."""
        return ""

    @property
    def user_code(self) -> bytes:
        """The content of the user's Python file that the network runs, if there is one."""
        return b""

    # Running

    @property
    def max_length(self) -> int:
        """The most tokens that the model reads at once."""
        return self.shape.max_length

    @property
    def shape(self) -> NetworkShape:
        """The sizes of the network."""
        raise NotImplementedError

    @property
    def has_attention_maps(self) -> bool:
        """Whether the network's attention weights can be recorded and drawn."""
        return False

    def require_network(self, where: str) -> None:
        """Raise InputError if the model can only search, and has no network to train or export."""
        return

    @property
    def mapped_dtype(self) -> str | None:
        """The type in which LoRA leaves the frozen matrices on disk, or None if it copies them."""
        return None

    def new_network(self, vocab_size: int, labels: int = 0) -> "Network":
        """Build the network, which has yet to be given weights. This runs `user_code`."""
        raise NotImplementedError

    @abstractmethod
    def open_predictor(self, model: ModelDescription, weights: Weights, device: str | None) -> Any:
        """Load the model, ready to answer texts. Without a device, it takes any GPU."""

    # Fitting to a task

    @property
    def is_untuned(self) -> bool:
        """Whether the task and the languages are still open. A trained model keeps its own."""
        return False

    @property
    def head(self) -> str:
        """The name of the output layer's kind, where fitting can exchange it for another."""
        return ""

    @property
    def prompt(self) -> str:
        """The prompt around each text, with `{text}` in the text's place, or an empty string."""
        return ""

    @property
    def template_tokens(self) -> int:
        """The number of tokens that the prompt and the special tokens add to each text."""
        return 0

    @property
    def lacking_languages(self) -> Sequence[str]:
        """The languages that it was fitted to, and gets codes for only when it is fine-tuned."""
        return ()

    def fitted(self, model: Model, use: Use, where: str) -> Model:
        """Return the model set up for a task, languages and a prompt. No weight changes."""
        return model

    def fitted_without_training(self, model: Model, use: Use, where: str) -> Model:
        """Return the model set up for as much of a use as its present weights can serve."""
        return model

    def finished(self, model: Model) -> Model:
        """Return the model as it is stored after training."""
        return model

    # Fine-tuning

    def recipe_settings(self) -> dict[str, Any]:
        """Return the keys of `model` that a fine-tuning recipe takes over from this parent."""
        raise NotImplementedError

    def accept_finetuning(
        self, model: ModelDescription, request: FinetuningRequest, where: str
    ) -> dict[str, Any]:
        """Return the keys of `model` in a request that count. Raises InputError to refuse it."""
        raise NotImplementedError

    def parameter_names(self, weights: Weights) -> list[str]:
        """Return the names of the network's weights, as `finetune.freeze` takes them."""
        return list(weights)

    def example_parts(self, parameter_names: list[str]) -> str:
        """Return some parts that `finetune.freeze` could name, for a message."""
        raise NotImplementedError

    def for_training(
        self, model: ModelDescription, settings: dict[str, Any], alphabet: Alphabet
    ) -> tuple[ModelDescription, list[str]]:
        """Return the child to train, and the characters that its vocabulary has gained.

        The child has these values for `changeable_settings`, and can spell the alphabet.
        """
        raise NotImplementedError

    def finetuning_defaults(self, has_lora: bool) -> dict[str, Any]:
        """Return the keys of `train` that suit this parent, such as the learning rate."""
        raise NotImplementedError

    def merge_adapters(
        self,
        model: ModelDescription,
        parent: ModelDescription,
        weights: Weights,
        settings: LoraSettings,
        checkpoints: Sequence[Mapping[str, "Tensor"]],
    ) -> list[Mapping[str, "Tensor"]]:
        """Return the model's whole weights at each checkpoint of LoRA, merged as they are read.

        `weights` are the parent's.
        """
        raise NotImplementedError

    # Exporting

    def check_export(self, model: ModelDescription, format: str) -> None:
        """Raise InputError if a format cannot express the model's task, network or directions."""
        raise NotImplementedError

    def check_precision(self, model: ModelDescription, weights: Weights, precision: str) -> None:
        """Raise InputError if the model would overflow in an export of this precision."""
        return

    def write_export(
        self, model: ModelDescription, weights: Weights, format: str, precision: str, path: Path
    ) -> None:
        """Write the model in another tool's format into an empty folder."""
        raise NotImplementedError
