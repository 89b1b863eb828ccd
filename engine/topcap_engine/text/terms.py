"""Split a caption into terms, and join edited terms back in the caption's own style.

A term is a word, a punctuation mark, or a phrase that a collection uses as one word ("flip flops").
"""

import re
from collections.abc import Container, Iterable, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from topcap_engine.text.tokens import UNSPACED_RANGES, WORD_CHARACTER

MAX_PHRASE_WORDS = 4

_TERM_PATTERN = re.compile(
    rf"""(\s*)(
      (?:[^\W\d]\.){{2,}}                                                    # U.S.
    | {WORD_CHARACTER}+(?:(?:[-'’./+]|(?<=\d)[,:](?=\d)){WORD_CHARACTER}+)*  # t-shirt, 10:30
    | \[…\] | \S
    )""",
    re.VERBOSE,
)
_UNSPACED_CHARACTER = re.compile(f"[{UNSPACED_RANGES}]")
_SEPARATORS = r",;:/&|–—，、；\-"
_FINAL_PUNCTUATION = re.compile(r"\s*[.;!?。！？]*$")
# What a deletion can leave behind.
_ORPHANED_PUNCTUATION = re.compile(
    rf"""
      \s*(?:\([\s{_SEPARATORS}]*\) | "\s*"(?!\w) | “\s*”)
    | (?<=[(“])\s+
    | \s*[{_SEPARATORS}](?=\s*(?:[,;:.!?)|–—，、；]|-\s))
    | (?<=[.!?])\s*[.,](?=\s)(?<!\.\.\.)
    | ^[\s.{_SEPARATORS}]+ | [\s{_SEPARATORS}]+$
    """,
    re.VERBOSE,
)
_INDEFINITE_ARTICLES = frozenset({"a", "an"})
_VOWEL_SOUND = re.compile(r"(?!uni|us[eu]|eu|one\b)[aeiou]")


class Term(NamedTuple):
    """One unit of editing. It is a tuple for speed: each photo compares thousands."""

    key: str  # in lowercase, with a space between the words of a phrase
    text: str
    spacing: str  # the whitespace before it

    @property
    def is_word(self) -> bool:
        """Whether it is a word or a phrase, and not punctuation."""
        return self.key[0].isalnum()

    @property
    def is_unspaced(self) -> bool:
        """Whether it is in a script without spaces."""
        return bool(_UNSPACED_CHARACTER.match(self.key))


type Terms = tuple[Term, ...]


@lru_cache(maxsize=1 << 14)
def split_words(caption: str) -> Terms:
    """Split a caption into words and punctuation. Each character of Chinese is a word."""
    matches = _TERM_PATTERN.findall(caption)
    return tuple(Term(text.lower(), text, spacing) for spacing, text in matches)


def merge_phrases(words: Terms, phrases: Container[str]) -> Terms:
    """Merge each longest run of `words` whose key is in `phrases` into one term."""
    keys = [word.key for word in words]
    terms, start = [], 0
    while start < len(words):
        term, key, next_start = words[start], keys[start], start + 1
        for end in range(start + 2, min(start + MAX_PHRASE_WORDS, len(words)) + 1):
            key = f"{key} {keys[end - 1]}"
            if key in phrases:
                term, next_start = Term(key, concatenate_terms(words[start:end]), term.spacing), end
        terms.append(term)
        start = next_start
    return tuple(terms)


def concatenate_terms(terms: Iterable[Term]) -> str:
    """Return the text of `terms`. It is the inverse of `split_words`."""
    return "".join(term.spacing + term.text for term in terms).lstrip()


def render_caption(terms: Sequence[Term], original: str, *, is_english: bool) -> str:
    """Return the text of edited `terms`, with the first capital and last mark of `original`."""
    if tuple(terms) == split_words(original):
        return original
    text = concatenate_terms(_agree_articles(terms) if is_english else terms)
    text = _ORPHANED_PUNCTUATION.sub("", _FINAL_PUNCTUATION.sub("", text, count=1))
    if original[:1].isupper():
        text = text[:1].upper() + text[1:]
    return text.strip() + "".join(_FINAL_PUNCTUATION.findall(original))


def _agree_articles(terms: Sequence[Term]) -> list[Term]:
    """Choose "a" or "an" for the word that now follows it."""
    agreed = list(terms)
    for position, (term, following) in enumerate(pairwise(terms)):
        is_article = term.key in _INDEFINITE_ARTICLES and (term.text.islower() or not position)
        if is_article and following.key[0].isalpha() and following.key[0] != "h":  # "an hour"
            suffix = "n" if _VOWEL_SOUND.match(following.key) else ""
            agreed[position] = term._replace(text=term.text[0] + suffix)
    return agreed
