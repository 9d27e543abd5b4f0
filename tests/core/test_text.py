import pytest

from trailrank.core.text import extract_trigrams, is_unspaced, list_inflections, normalize_text, split_words


@pytest.mark.parametrize(
    ("text", "expected"),
    [("  Desk\tLAMP \n", "desk lamp"), ("ＴＶ", "tv"), ("Straße", "strasse"), ("a\x00b", "a b"), ("Café", "café")],
)
def test_normalize_text_folds_case_width_and_whitespace(text, expected):
    assert normalize_text(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [("USB-C hub_4K", ["usb", "c", "hub", "4k"]), ("Crème Brûlée", ["creme", "brulee"]), ("", [])],
)
def test_split_words_returns_folded_alphanumeric_runs(text, expected):
    assert split_words(text) == expected


def test_split_words_returns_unigrams_and_bigrams_of_cjk_text():
    assert split_words("big 美洲豹") == ["big", "美", "洲", "豹", "美洲", "洲豹"]


def test_split_words_keeps_indic_vowel_signs_in_the_word():
    assert split_words("किताब") == ["किताब"]


@pytest.mark.parametrize(("singular", "plural"), [("lamp", "lamps"), ("box", "boxes"), ("battery", "batteries")])
def test_list_inflections_converts_between_singular_and_plural(singular, plural):
    assert plural in list_inflections(singular)
    assert singular in list_inflections(plural)


def test_list_inflections_does_not_inflect_a_short_term():
    assert list_inflections("us") == ["us"]


@pytest.mark.parametrize(("text", "expected"), [("big 豹", True), ("café", False), ("lamp", False)])
def test_is_unspaced_detects_cjk_characters(text, expected):
    assert is_unspaced(text) is expected


def test_extract_trigrams_spans_words_and_marks_their_boundaries():
    assert extract_trigrams("TV set") == ["tvs", "vse", "set", "^tv", "tv$", "^se", "et$"]
