"""A run's resolved inputs, kept so that a retry uses the same and `gc` leaves them alone."""

from pydantic import BaseModel

from ...data.source import Languages, ReadOptions, Synthesis


class Origin(BaseModel, frozen=True):
    """One version of one input file: its path or address, and what identifies its content."""

    location: str
    checksum: str | None = None  # always known for a local file
    version: str | None = None  # the server's token, for an address that is not pinned
    address: str | None = None  # that a mirror's copy stands in for


class Input(BaseModel, frozen=True):
    """One resolved source of a set: its file or two files, and how to read them."""

    set: str
    origins: tuple[Origin, ...]
    options: ReadOptions
    weight: float
    synthesis: Synthesis | None = None
    languages: Languages | None = None  # to read, where they are not just the recipe's two
    entry: int = 0  # the place of its source in the set's list
    held_out: bool = True  # whether sets may be split off from it
    steps: tuple[str, ...] = ()  # of the user's, for this source alone


class Parent(BaseModel, frozen=True):
    """The model that a run fine-tunes."""

    reference: str
    digest: str
    run_id: str | None
    recipe: str  # the name of the recipe that starts from it
    text: str  # the digest of that recipe's training text


class ResolvedInputs(BaseModel, ser_json_bytes="base64", val_json_bytes="base64"):
    """Everything that a run has resolved: its code, inputs, models and folders in the store."""

    code: bytes = b""  # of the user's attention or network
    inputs: list[Input] | None = None
    named_parent: str | None = None  # the lasting name of what `finetune.model` stood for
    parent: Parent | None = None
    teachers: dict[str, tuple[str, str]] = {}  # the lasting name and digest of each source's model
    checksums: dict[str, str] = {}  # the SHA-256 of each input file, by its path or address
    weights: dict[str, str] = {}  # that of the parent's and each teacher's, by its lasting name
    uses: list[str] = []  # the folders of the store that it needs
