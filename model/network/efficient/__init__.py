"""Kinds of attention that never build the T x S matrix. Each is written as a user's would be."""

from torch import nn

from .linformer import Linformer
from .performer import Performer
from .sparse import Strided, Window

KINDS: dict[str, type[nn.Module]] = {
    "window": Window,
    "strided": Strided,
    "linformer": Linformer,
    "performer": Performer,
}
