import pytest

from attnflow.data.text.languages import closest, english_name, is_one_language, matches, serves


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("no", "nb"),
        ("nob_Latn", "no-NO"),
        ("tl", "fil"),
        ("tgl_Latn", "fil-PH"),
        ("ps", "pbt_Arab"),
        ("iw", "he"),
        ("sr@latin", "sr-Latn"),
        ("sr_RS.UTF-8@latin", "srp_Latn"),
        ("zh-TW", "cmn_Hant"),
        ("ko-KR", "kor_Hang"),
        ("pob", "pt-BR"),
    ],
)
def test_two_spellings_of_one_language_stand_for_each_other(one, other):
    assert serves(one, other) and serves(other, one) and matches(one, other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("zh-CN", "zh-TW"),
        ("zh", "zh-HK"),
        ("sr-Cyrl", "sr-Latn"),
        ("sr", "sr@latin"),
        ("uz", "uz@cyrillic"),
        ("pa-IN", "pa-PK"),
        ("nb", "nn"),
    ],
)
def test_another_script_is_another_language(one, other):
    assert not serves(one, other) and not serves(other, one)


def test_a_model_of_another_region_will_do_but_a_column_will_not():
    assert serves("pt-PT", "pt-BR") and not matches("pt-PT", "pt-BR")


@pytest.mark.parametrize(
    ("wanted", "offered", "best"),
    [
        ("pt-BR", "por pob", "pob"),
        ("pt", "pob por", "por"),
        ("pt-AO", "pt_BR pt_PT pt", "pt"),
        ("zh", "cmn_Hant cmn cmn_Hans", "cmn_Hans"),
        ("zh-HK", "cmn_Hans cmn_Hant yue_Hant", "cmn_Hant"),
        ("sr-Latn", "hbs srp_Cyrl srp_Latn", "srp_Latn"),
        ("nb", "nno nor nob", "nob"),
        ("fa", "prs_Arab pes_Arab", "pes_Arab"),
        ("fa-AF", "pes_Arab prs_Arab", "prs_Arab"),
        ("ar", "arb_Latn arb_Arab", "arb_Arab"),
        ("zh-TW", "en_XX zh_CN", None),
    ],
)
def test_the_closest_code_is_chosen(wanted, offered, best):
    assert closest(wanted, offered.split()) == best


def test_a_prompt_names_an_unusual_script():
    names = list(map(english_name, ["de-AT", "zh", "zh-TW", "sr@latin"]))
    assert names == ["German", "Chinese", "Chinese (Traditional)", "Serbian (Latin)"]


def test_a_family_is_no_language():
    assert all(map(is_one_language, ["en", "zho", "pt_BR"]))
    assert not any(map(is_one_language, ["ROMANCE", "gem", "mul", "und", "fr+it"]))
