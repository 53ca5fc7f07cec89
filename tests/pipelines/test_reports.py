"""Pages, plots and descriptions, made without any engine."""

import json
import math
import shlex
from dataclasses import replace

import lxml.etree
import lxml.html
import numpy as np
import pytest
import tiny
from markdown_it import MarkdownIt
from workspaces import LocalRun

from attnflow import InputError
from attnflow.data.source import Languages
from attnflow.infra.home import Home
from attnflow.infra.tracking.tracker import Point
from attnflow.model.attention_maps import AttentionMaps
from attnflow.model.metrics import measure, metric_keys, summary
from attnflow.pipelines.cli import main
from attnflow.pipelines.recipe.loading import load_recipe
from attnflow.pipelines.records.record import Record
from attnflow.pipelines.reports.attention import draw, labels
from attnflow.pipelines.reports.bidi import direction_of, written_in
from attnflow.pipelines.reports.comparison import compare, compare_set
from attnflow.pipelines.reports.data import DataReport
from attnflow.pipelines.reports.plots import Dot, curves, dots
from attnflow.pipelines.reports.presentation import description
from attnflow.pipelines.reports.run import RunReport
from attnflow.pipelines.reports.samples import samples_as_text
from attnflow.pipelines.reports.scored import ScoredSet, bleu_by_length
from attnflow.pipelines.runs.requests import new_run
from attnflow.pipelines.runs.tracking import runs_view

AWKWARD = [
    "<script>alert(1)</script> <img src=x> &amp;",
    "**bold** _it_ [link](x) `code` | # ~~no~~ \\*",
    "$5 or $x^2$ {{ 1 + 1 }}",
    "=SUM(A1:A2) ]]> \"'",
]


def scored(translations, references=AWKWARD, language="de"):
    measurements = measure(metric_keys(), translations, [references], language)
    return ScoredSet(AWKWARD, [references], translations, measurements)


def maps_of(pieces):
    weights = [np.full((2, len(pieces), len(pieces)), 1 / len(pieces), np.float32)]
    return AttentionMaps(pieces, pieces, "", weights, weights, weights)


def texts_in(svg):
    return [each.text for each in lxml.etree.fromstring(svg).findall(".//{*}text")]


@pytest.mark.parametrize("text", AWKWARD)
def test_a_users_text_stays_text_everywhere_in_the_report(tmp_path, text):
    valid = scored([text] * 4)
    record = Record.new(Home(tmp_path), load_recipe("demo", {"description": text}), command=[text])
    record.scores = {"valid": summary(valid.measurements)}
    example = {"source": text, "target": text, "line": 1}
    data = DataReport([text], [{"part": 0, "rule": "copy", "count": 1, "examples": [example]}])
    heading = {"name": record.name, "description": text, "command": record.repeat()}
    report = RunReport({"valid": valid}, {}, data, scores=record.scores, **heading)
    report.points = [Point("train/loss", math.nan, 1)]
    report.samples, report.attention = [{"step": 1, "sentences": [[text] * 3]}], maps_of([text])

    page = lxml.html.fromstring(report.html())
    assert not page.xpath("//script | //img | //a | //link | //*[@src or @href]")
    for place in ("p", "h3", "td//bdi", "dd/bdi", "dd/b/bdi", "svg/text"):
        assert text in [each.text for each in page.xpath(f"//{place}")], place

    note = lxml.html.fromstring(MarkdownIt("js-default").render(description(record, None)))
    assert text in [each.text for each in note.findall("p")]
    assert shlex.split(note.find(".//code").text_content()) == ["attnflow", "run", text]


def test_a_description_opens_with_a_plain_short_line_and_then_its_links(tmp_path):
    recipe = load_recipe("demo", {"description": "long " * 5000})
    record = Record.new(Home(tmp_path), recipe, label="d_ff8", command=["x" * 9000])
    first, second, *_ = (note := description(record, "http://prefect")).splitlines()
    assert first.strip() == record.name and second.startswith("[Loss](") and len(note) < 4000


@pytest.mark.parametrize(
    ("direction", "languages"),
    {
        "rtl": "ar ar-EG ara arb_Arab he fa ur ckb yi dv pa-Arab az-arab",
        "ltr": "en de-CH zh-Hant pa ar-Latn",
        "auto": "text label summary",
    }.items(),
)
def test_a_texts_direction_comes_from_its_language(direction, languages):
    assert {direction_of(each) for each in languages.split()} == {direction}


def test_tags_in_arabic_run_from_left_to_right_and_stay_text():
    text = "<b>Wi-Fi</b> شبكة {name} & %1$s"
    outer = lxml.html.fromstring(written_in(text, "ar"))
    assert (outer.get("dir"), outer.text_content()) == ("rtl", text)
    assert outer.xpath("bdi[@dir='ltr']/text()") == ["<b>", "</b>", "{name}", "%1$s"]


def test_a_users_text_stays_text_in_every_plot():
    pieces = [f"▁{text}" for text in [*AWKWARD, "كلب", "कुत्ता", "犬"]]
    plots = [
        dots("", [Dot(text, 1.0, 0.5, [0.5, 1.5]) for text in AWKWARD]),
        curves("", {text: [(1, 2.0)] for text in AWKWARD}),
        *(draw(maps_of(pieces), style=style) for style in ("heatmap", "lines")),
    ]
    assert all(set(AWKWARD) <= set(texts_in(plot)) for plot in plots)
    assert {"كلب", "कुत्ता", "犬"} <= set(texts_in(plots[-1]))
    assert "a\ufffd" in texts_in(dots("a\x01", [Dot("", 0.0)]))


def test_pieces_are_labelled_as_they_read():
    pieces = ["▁Hunde", "hütte", ".", "▁", "<0xE7>", "<0x8A>", "<0xAC>", "猫", "</s>"]
    assert labels(pieces) == ["Hunde", "·hütte", ".", "␣", "犬", "…", "…", "猫", "</s>"]


def test_a_heat_map_has_the_chosen_heads_weight_at_each_query_and_key():
    maps = maps_of(["▁a", "▁b"])
    maps.cross[0][1] = [[0, 1], [0.25, 0.75]]
    cells = lxml.etree.fromstring(draw(maps, heads=[2])).xpath("//*[@fill-opacity]")
    assert [float(cell.get("fill-opacity")) for cell in cells] == [1, 0.25, 0.75]
    first, second, third = ((float(cell.get("x")), float(cell.get("y"))) for cell in cells)
    assert second[0] < first[0] == third[0] and first[1] < second[1] == third[1]
    with pytest.raises(InputError, match="no head 3"):
        draw(maps, heads=[3])


def test_the_attention_command_writes_a_picture_a_page_or_the_weights(tmp_path, capsys):
    model = tiny.model(400, max_length=16)
    folder = tiny.folder(model)
    folder.save(tmp_path)
    command = ["attention", str(tmp_path), "The 犬", "--translation", "Der 犬", "--kind=decoder"]
    for name in ("a.svg", "a.html", "a.json"):
        main([*command, "-o", str(tmp_path / name)])
    assert capsys.readouterr().out == "Der 犬\n" * 3
    assert {"犬", "Decoder self-attention, layer 2"} <= {
        *texts_in((tmp_path / "a.svg").read_text())
    }
    assert (tmp_path / "a.html").read_text().count("<svg") == 4
    assert len(json.loads((tmp_path / "a.json").read_text())["cross"]) == 2


def test_bleu_by_length_is_the_bleu_of_each_groups_sentences():
    references = ["a b c d e"] * 3 + ["a b c d e f g h"] * 2
    outputs = ["a b c d x"] * 3 + ["a b c d e f g h", "a b c d e f x"]
    groups = bleu_by_length(measure(["bleu"], outputs, [references])["bleu"])
    assert [group[:2] for group in groups] == [
        ("5 (n=3)", measure(["bleu"], outputs[:3], [references[:3]])["bleu"].score),
        ("6–8 (n=2)", measure(["bleu"], outputs[3:], [references[3:]])["bleu"].score),
    ]


def test_scores_on_other_text_or_with_other_signatures_are_not_compared():
    one = scored(AWKWARD)
    others = {
        "other source sentences": replace(one, sources=AWKWARD[::-1]),
        "other references": scored(AWKWARD, AWKWARD[::-1]),
        r"BLEU has different signatures, .*tok:13a.*tok:zh": scored(AWKWARD, language="zh"),
    }
    for message, other in others.items():
        with pytest.raises(InputError, match=message):
            compare_set("test", [("a", one), ("b", other)], 3)


def test_a_direction_that_the_runs_lack_is_not_compared(tmp_path):
    record = Record.new(Home(tmp_path), load_recipe("demo"), scores={"valid": {"bleu": 1.0}})
    with pytest.raises(InputError, match="has no set valid/en-fr, only valid"):
        compare([record, record], ["valid/en-fr"])


@pytest.mark.parametrize("changes", [[], ["data.valid=null", "data.test=null"]])
def test_the_table_of_runs_shows_the_scores_of_given_and_split_off_sets(changes):
    state = json.loads(json.loads(runs_view(load_recipe("demo", changes)))["state"])
    assert state["columnOrder"][1:] == [f"metrics.`scores/{n}/bleu`" for n in ("valid", "test")]


def test_a_run_without_stored_counts_is_counted_again():
    one, languages = scored(AWKWARD[::-1]), Languages("en", "de")
    files = one.files("test", languages)
    del files["test.counts.json"]

    def read(name):
        if name not in files:
            raise FileNotFoundError(name)
        return files[name].encode()

    assert ScoredSet.read(read, "test", languages, summary(one.measurements)) == one


def test_a_runs_name_tells_its_changes_and_its_command_gives_its_recipe_again():
    overrides = {"decode.beam": 1, "model.norm": "pre", "compute.threads": 1, "description": "a: b"}
    record = new_run("demo", overrides, None, [])
    assert record.name.startswith("demo-beam1-norm-pre-")
    _, _, recipe, *words = shlex.split(record.repeat())
    assert load_recipe(recipe, words).document() == record.recipe


def test_a_further_reference_of_another_length_is_refused_at_once(tmp_path):
    for name, text in {"a.en": "x\ny\n", "a.de": "x\ny\n", "b.de": "x\n"}.items():
        (tmp_path / name).write_text(text)
    source = {"path": f"{tmp_path}/a.{{lang}}", "references": [f"{tmp_path}/b.de"]}
    with pytest.raises(InputError, match=r"a.en has 2 lines but .*b.de has 1"):
        new_run("demo", {"data.test": source}, None, [])
    with pytest.raises(InputError, match="train cannot have `references`"):
        new_run("demo", {"data.train": source}, None, [])


def test_a_text_runs_as_its_own_letters_do_in_a_page_and_in_the_live_samples():
    copy, arabic = "<b>Save</b> the file", "<b>Wi-Fi</b> شبكة الاتصال."
    assert lxml.html.fromstring(written_in(copy, "ar")).get("dir") == "ltr"
    assert lxml.html.fromstring(written_in("شبكة.", "en")).get("dir") == "rtl"
    source, answer, _ = samples_as_text([{"step": 1, "sentences": [[copy, "", arabic]]}]).split(
        "\n", 2
    )
    assert source.endswith(f"  {copy}")
    assert answer.endswith("\u2067\u2066<b>\u2069Wi-Fi\u2066</b>\u2069 شبكة الاتصال.\u2069")


def test_an_untranslated_pair_shows_its_text_and_a_long_example_that_it_is_cut(tmp_path):
    rows = [f"Line {n}.\tZeile {n}." for n in range(30)]
    (tmp_path / "a.tsv").write_text("\n".join([*rows, "Only a source\t", "long " * 99 + "\tkurz"]))
    run = LocalRun(tmp_path / "home", f"data.train={tmp_path}/a.tsv", "clean.drop_misaligned=false")
    run.until("clean")
    page = lxml.html.fromstring(run.reports["clean"].files["data/report.html"])
    assert {"Only a source", "long " * 40 + "…"} <= set(page.xpath("//td//bdi/text()"))
