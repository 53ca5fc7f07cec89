"""The command `attention`, which draws where a model looks while it reads a text."""

from argparse import Namespace
from pathlib import Path

from ... import InputError
from ...infra.home import Home
from ...model.attention_maps import AttentionMaps
from ..console.terminal import Terminal
from ..models.references import find
from ..reports.attention import draw
from ..reports.pages import render

FORMATS = (".svg", ".html", ".json")


def attention(arguments: Namespace) -> None:
    """Write a model's attention on a text as a picture, a page or JSON, and print its answer."""
    output = Path(arguments.output)
    if output.suffix.lower() not in FORMATS:
        raise InputError(
            f"{output}: the name must end in {', '.join(FORMATS)}. "
            "A browser shows the first two, and can print them or save them as an image."
        )
    folder = find(arguments.model, Home.find(), arguments.trust_code).read()
    if arguments.translation and not folder.backend.shape.decoder_layers:
        raise InputError(f"--translation is for a decoder, and {arguments.model} has none.")
    from ...model.backends.loading import open_model

    model = open_model(folder)
    if arguments.to:
        folder.task.require("translate", arguments.model)
        model = model.between(None, arguments.to)
    maps = model.attention(arguments.sentence, arguments.translation)
    try:
        output.write_text(_render_maps(maps, output.suffix.lower(), arguments), encoding="utf-8")
    except OSError as error:
        raise InputError(f"Cannot write {output}: {error.strerror}.") from None
    if maps.translation:
        print(maps.translation)
    Terminal().say((f"Wrote {output}.", "dim"))


def _render_maps(maps: AttentionMaps, suffix: str, arguments: Namespace) -> str:
    """Return a file's content: all weights, one layer's picture, or a page with each head's."""
    if suffix == ".json":
        return maps.to_json()
    kind = arguments.kind or maps.kinds[0]
    style = arguments.style
    picture = draw(maps, kind, arguments.layer, arguments.head, style)  # This checks the flags.
    if suffix == ".svg":
        return picture
    layers = [arguments.layer] if arguments.layer else range(1, len(maps.layers(kind)) + 1)
    heads = arguments.head or range(1, len(maps.layers(kind)[0]) + 1)
    rows = [[draw(maps, kind, layer, [head], style) for head in heads] for layer in layers]
    return render("attention.html", sentence=arguments.sentence, maps=maps, rows=rows)
