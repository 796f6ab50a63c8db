"""Matching of file names to the sites of training, by the rule in docs/evaluation.md.

Names are compared as sequences of tokens, without case, separators, file extensions, split names such as "train", and
dates. A name may omit leading and trailing tokens that all sites share. It may not add or replace a token, since
Royal_Infirmary is not Royal_Hospital.
"""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile

from dgd_mpi.io.number_format import normalize_text

Tokens = tuple[str, ...]

_FILE_EXTENSION_PATTERN = re.compile(
    r"(\.(csv|tsv|txt|dat|data|arff|libsvm|svm|parquet|npy|npz|gz|bz2|xz|zip"
    r"|xls[xmb]?|ods|dta|z?sav|por|sas7bdat|xpt|arrows?|feather|jsonl?|ndjson))+$"
)
_TOKEN_PATTERN = re.compile(r"\d+|[^\d\s_.,/\\-]+")
_SPLIT_TOKENS = frozenset({"train", "training", "test", "testing", "val", "valid", "validation"})
_DATE_PATTERN = re.compile(r"(?<!\d)(19|20)\d\d(-?\d\d){0,2}(?!\d)")


def _tokenize_name(name: str, ignores_dates: bool) -> Tokens:
    text = _FILE_EXTENSION_PATTERN.sub("", normalize_text(name))
    tokens = _TOKEN_PATTERN.findall(_DATE_PATTERN.sub(" ", text) if ignores_dates else text)
    return tuple(token for token in tokens if token not in _SPLIT_TOKENS)


def _count_common_affix_tokens(token_lists: Sequence[Tokens]) -> tuple[int, int]:
    """Return the lengths of the longest common prefix and the longest common suffix of `token_lists`."""
    prefix_length, suffix_length = (
        sum(1 for _ in takewhile(lambda tokens: len(set(tokens)) == 1, zip(*lists, strict=False)))
        for lists in (token_lists, [tokens[::-1] for tokens in token_lists])
    )
    return prefix_length, suffix_length


def _strip_common_affixes(token_lists: Sequence[Tokens]) -> list[Tokens]:
    prefix_length, suffix_length = _count_common_affix_tokens(token_lists)
    return [tokens[prefix_length : len(tokens) - suffix_length] for tokens in token_lists]


def _index_sites_by_tokens(site_token_lists: Sequence[Tokens]) -> dict[Tokens, int]:
    """Return the index of the site that each unambiguous token sequence refers to."""
    prefix_length, suffix_length = _count_common_affix_tokens(site_token_lists)
    indices_by_tokens = defaultdict(set)
    for index, tokens in enumerate(site_token_lists):
        indices_by_tokens[tokens].add(index)
        if prefix_length + suffix_length < len(tokens):  # otherwise only the shared tokens identify the site
            for start in range(prefix_length + 1):
                for end in range(len(tokens) - suffix_length, len(tokens) + 1):
                    indices_by_tokens[tokens[start:end]].add(index)
    return {tokens: min(indices) for tokens, indices in indices_by_tokens.items() if tokens and len(indices) == 1}


def _list_date_modes(site_names: Sequence[str]) -> list[bool]:
    """Return the values of `ignores_dates` to try. If only some `site_names` have a date, it may be a site number."""
    return [False, True] if len({bool(_DATE_PATTERN.search(name)) for name in site_names}) == 1 else [False]


def find_site_indices(names: Sequence[str], site_names: Sequence[str]) -> list[int]:
    """Return, for each of `names`, the index in `site_names` of the site that it refers to, or -1.

    Oslo, new/test-oslo.csv and oslo_2024.csv all match train-oslo.csv. A directory is compared only where the site
    names have one.
    """
    max_depth = max((name.count(os.sep) + 1 for name in site_names), default=0)
    index_by_name = {name: index for index, name in enumerate(site_names)}
    indices = [index_by_name.get(name, -1) for name in names]
    for ignores_dates in _list_date_modes(site_names):
        if -1 not in indices:
            break
        index_by_tokens = _index_sites_by_tokens([_tokenize_name(name, ignores_dates) for name in site_names])
        for depth in range(max_depth, 0, -1):
            path_suffixes = (os.sep.join(name.split(os.sep)[-depth:]) for name in names)
            indices = [
                index if index >= 0 else index_by_tokens.get(_tokenize_name(path_suffix, ignores_dates), -1)
                for index, path_suffix in zip(indices, path_suffixes, strict=True)
            ]
    return indices


def match_site_names(file_names: Sequence[str], site_names: Sequence[str]) -> list[str | None]:
    """Return, for each of the `file_names` of one pattern, the one of `site_names` that it refers to, or None.

    A name that `find_site_indices` does not match is retried without the leading and trailing tokens that all
    `file_names` share, against whole site names. The tokens that all sites share are dropped as well only if that pairs
    every file with a site, and every site with a file.
    """
    indices = find_site_indices(file_names, site_names)
    for ignores_dates in _list_date_modes(site_names):
        file_stems = _strip_common_affixes([_tokenize_name(name, ignores_dates) for name in file_names])
        site_keys = [_tokenize_name(name, ignores_dates) for name in site_names]
        if sorted(site_stems := _strip_common_affixes(site_keys)) == sorted(file_stems):
            site_keys = site_stems
        indices = [
            site_keys.index(stem) if index < 0 and stem and site_keys.count(stem) == 1 else index
            for index, stem in zip(indices, file_stems, strict=True)
        ]
    return [site_names[index] if index >= 0 else None for index in indices]
