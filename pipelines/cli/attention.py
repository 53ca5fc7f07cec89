"""attention."""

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
        output.write_text(_written(maps, output.suffix.lower(), arguments), encoding="utf-8")
    except OSError as error:
        raise InputError(f"Cannot write {output}: {error.strerror}.") from None
    if maps.translation:
        print(maps.translation)
    Terminal().say((f"Wrote {output}.", "dim"))


def _written(maps: AttentionMaps, form: str, arguments: Namespace) -> str:
    if form == ".json":
        return maps.to_json()
    kind, heads, style = arguments.kind or maps.kinds[0], arguments.head, arguments.style
    picture = draw(maps, kind, arguments.layer, heads, style)  # which checks what is asked for
    if form == ".svg":
        return picture
    layers = [arguments.layer] if arguments.layer else range(1, len(maps.layers(kind)) + 1)
    heads = heads or range(1, len(maps.layers(kind)[0]) + 1)
    rows = [[draw(maps, kind, layer, [head], style) for head in heads] for layer in layers]
    return render("attention.html", sentence=arguments.sentence, maps=maps, rows=rows)
