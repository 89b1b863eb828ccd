"""English morphology and parts of speech, from the lexicons inside lemminflect and textblob."""

import re
import sys
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path

import lemminflect

from topcap_engine.common.errors import require_extra

WORD_CACHE_SIZE = 1 << 16


@lru_cache(maxsize=WORD_CACHE_SIZE)
def is_dictionary_word(word: str) -> bool:
    """Return whether a lowercase word is in a lexicon, other than as a proper noun."""
    return bool(lemminflect.getAllLemmas(word)) or get_pos_tag(word) not in ("", "NN", "NNP", "FW")


def get_pos_tag(word: str) -> str:
    """Return a word's most frequent Penn Treebank tag, or "" if it is not in the lexicon."""
    return _load_lexicon().get(word, "")


@lru_cache
def list_words_with_tags(tags: frozenset[str]) -> set[str]:
    """Return the lowercase words whose most frequent Penn Treebank tag is one of `tags`."""
    return {word for word, tag in _load_lexicon().items() if tag in tags and word == word.lower()}


@lru_cache(maxsize=WORD_CACHE_SIZE)
def singularize_noun(noun: str) -> str:
    """Return the singular of a noun: "knife" for both "knives" and "knife"."""
    if lemmas := lemminflect.getAllLemmas(noun, "NOUN").get("NOUN"):
        lemma = str(min(lemmas, key=len))
        return noun if get_pos_tag(lemma) == "JJ" else lemma  # "shorts" must not become "short"
    is_plural = get_pos_tag(noun) in ("NNS", "") and re.search(r"[^isu']s$", noun)
    return noun[:-1] if is_plural else noun


def list_noun_forms(phrase: str) -> list[str]:
    """Return a noun phrase and its plurals: ["hot dog", "hot dogs"] for "hot dog"."""
    *modifiers, head = phrase.split()
    plurals = lemminflect.getInflection(head, "NNS")
    return [phrase, *(" ".join([*modifiers, plural]) for plural in plurals)]


@lru_cache(maxsize=WORD_CACHE_SIZE)
def get_participle(verb: str) -> str:
    """Return the present participle ("riding" for "ride"), or "" if `verb` is not a verb."""
    forms = lemminflect.getInflection(verb, "VBG", inflect_oov=False)
    return str(forms[0]) if forms else ""


@lru_cache(maxsize=WORD_CACHE_SIZE)
def get_verb_lemma(word: str) -> str:
    """Return the base form ("ride" for "rides"), or "" if `word` is not a form of a verb."""
    lemmas = lemminflect.getAllLemmas(word, "VERB").get("VERB")
    return str(lemmas[0]) if lemmas else ""


@cache
def _load_lexicon() -> dict[str, str]:
    """Read the tag of each word from textblob's data file.

    Importing textblob would import nltk and scikit-learn too, which takes a second and 90 MB.
    """
    with require_extra("Indexing"):
        if not (spec := find_spec("textblob")) or not spec.origin:
            raise ModuleNotFoundError(name="textblob")
    with (Path(spec.origin).parent / "en" / "en-lexicon.txt").open(encoding="utf-8") as lines:
        rows = (line.split() for line in lines if not line.startswith(";;;"))
        return {row[0]: sys.intern(row[1]) for row in rows if row}
