"""Hash texts into sparse rows of character n-grams and whole tokens, in any script."""

import unicodedata
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import scipy

from unmiss.arrays import Array, SparseMatrix
from unmiss.kernels import bare_kernel, subroutine
from unmiss.stored import require, shaped, stored, within

MAX_TEXT_LENGTH = 2_000  # characters of a cell that are read
MIN_SHARING_TEXT_COUNT = 3  # distinct texts that must contain a hash, so that a model holds nothing of one text alone
_HASH_BITS = 20
_BUCKET_COUNT = 2**_HASH_BITS
_TOKEN_BUCKET_START = 3 * _BUCKET_COUNT // 4  # Whole words and list items hash above this, and n-grams below it.
_MIN_NGRAM_LENGTH, _MAX_NGRAM_LENGTH = 3, 5
_MAX_PREFIX_LENGTH = 6
_MAX_HASHES_PER_CHARACTER = 8
_TOKEN_WEIGHT = 0.5  # the norm of an average text's tokens, beside 1 for its n-grams
_SPACE, _DELIMITER, _SYMBOL, _LETTER, _IDEOGRAPH = range(5)
_DELIMITERS = ",;|/\n、"
_FNV_PRIME = np.uint64(0x100000001B3)
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_NGRAM_SEED, _WORD_SEED, _ITEM_SEED, _PREFIX_SEED = np.arange(1, 5, dtype=np.uint64) * _MIXER


@stored("vocabulary")
class Vocabulary:
    """The hash `buckets` that several texts share, and the weight of each. Other buckets have `unknown_weight`."""

    buckets: Array
    weights: Array
    unknown_weight: float

    def __post_init__(self) -> None:
        require(shaped(self.buckets, np.int32, None) and within(self.buckets, 0, _BUCKET_COUNT), "vocabulary")
        require(shaped(self.weights, np.float32, len(self.buckets)), "vocabulary")

    @classmethod
    def fit(cls, hashes: SparseMatrix) -> Vocabulary:
        """`hashes` has a row for each distinct text. N-grams get their inverse document frequency."""
        text_count = hashes.shape[0]
        counts = np.bincount(hashes.indices)
        buckets = np.flatnonzero(counts >= MIN_SHARING_TEXT_COUNT)
        counts, is_token = counts[buckets], buckets >= _TOKEN_BUCKET_START
        weights = 1 + np.log((1 + text_count) / (1 + counts))
        # Tokens are not normalized by row, so that the effects of a list's items add up.
        weights[is_token] = _TOKEN_WEIGHT / np.sqrt(max(counts[is_token].sum() / text_count, 1))
        return cls(buckets.astype(np.int32), weights.astype(np.float32), float(1 + np.log((1 + text_count) / 2)))

    @cached_property
    def ngram_mask(self) -> Array:
        return self.buckets < _TOKEN_BUCKET_START

    @cached_property
    def _feature_by_bucket(self) -> Array:
        """One more than each bucket's feature index, or 0 if it has none."""
        features = np.zeros(_BUCKET_COUNT, np.int32)
        features[self.buckets] = np.arange(1, len(self.buckets) + 1)
        return features

    def transform(self, hashes: SparseMatrix) -> SparseMatrix:
        """Return (texts, buckets) features. Unknown n-grams count toward a row's norm, and then are dropped."""
        indices, values = np.empty(hashes.nnz, np.int32), np.empty(hashes.nnz, np.float32)
        starts = np.zeros(len(hashes.indptr), np.int32)
        _weigh_hashes(
            hashes.indices,
            hashes.indptr,
            self._feature_by_bucket,
            self.weights,
            self.unknown_weight,
            indices,
            values,
            starts,
        )
        shape = hashes.shape[0], len(self.buckets)
        return scipy.sparse.csr_array((values[: starts[-1]], indices[: starts[-1]], starts), shape)


def compute_novelties(texts: SparseMatrix, known_mask: Array) -> Array:
    """Return the fraction of each row's squared norm that does not lie on the n-grams of `known_mask`."""
    squares = scipy.sparse.csr_array((np.square(texts.data), texts.indices, texts.indptr), texts.shape)
    return np.clip(1 - squares @ known_mask.astype(np.float32), 0, 1)


def normalize_text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():  # An integer code is a float in a column with missing cells.
        value = int(value)
    return unicodedata.normalize("NFKC", str(value)[:MAX_TEXT_LENGTH]).casefold()[:MAX_TEXT_LENGTH].strip()


def hash_texts(texts: Sequence[str]) -> SparseMatrix:
    """Return a boolean (texts, buckets) matrix of the normalized `texts`."""
    characters = np.frombuffer(f"\n{'\n'.join(texts)}\n".encode("utf-32-le", "surrogatepass"), np.uint32)
    offsets = np.cumsum([1, *(len(text) + 1 for text in texts)])
    counts = np.bincount(characters)
    code_points, classes = np.flatnonzero(counts), np.zeros(len(counts), np.uint8)
    classes[code_points] = [_classify_character(chr(code_point)) for code_point in code_points.tolist()]
    buckets = np.empty(_MAX_HASHES_PER_CHARACTER * len(characters), np.int32)
    starts = np.zeros(len(texts) + 1, np.int32)
    _hash_texts(characters, classes[characters], offsets, np.zeros(_BUCKET_COUNT, np.bool_), buckets, starts)
    return scipy.sparse.csr_array(
        (np.ones(starts[-1], np.bool_), buckets[: starts[-1]].copy(), starts), (len(texts), _BUCKET_COUNT)
    )


def _classify_character(character: str) -> int:
    if character in _DELIMITERS:
        return _DELIMITER
    if character.isspace():
        return _SPACE
    if unicodedata.category(character)[0] not in "LMN":
        return _SYMBOL
    return _IDEOGRAPH if unicodedata.east_asian_width(character) == "W" else _LETTER


@subroutine
def _extend_hash(state: np.uint64, character: np.uint32) -> np.uint64:
    return (state ^ np.uint64(character)) * _FNV_PRIME


@subroutine
def _append_bucket(state: np.uint64, is_token: bool, seen_mask: Array, buckets: Array, count: int) -> int:
    """Append the bucket of the hash `state` unless the text has it already, and return the new `count`."""
    mixed = np.int64(((state ^ (state >> np.uint64(29))) * _MIXER) >> np.uint64(64 - _HASH_BITS))
    bucket = _TOKEN_BUCKET_START + mixed // 4 if is_token else 3 * mixed // 4
    buckets[count] = bucket
    count += not seen_mask[bucket]
    seen_mask[bucket] = True
    return count


@subroutine
def _hash_word(
    characters: Array, classes: Array, start: int, stop: int, seen: Array, buckets: Array, count: int
) -> int:
    """Append the n-grams of a word with a space at each end. One or two ideographs are a word by themselves."""
    for first in range(start - 1, stop):
        state = _NGRAM_SEED
        min_length = 1 if first >= start and classes[first] == _IDEOGRAPH else _MIN_NGRAM_LENGTH
        for length in range(1, min(min_length + _MAX_NGRAM_LENGTH - _MIN_NGRAM_LENGTH, stop + 1 - first) + 1):
            index = first + length - 1
            state = _extend_hash(state, np.uint32(characters[index] if start <= index < stop else 32))
            if length >= min_length:
                count = _append_bucket(state, False, seen, buckets, count)
    return count


@bare_kernel
def _hash_texts(characters: Array, classes: Array, offsets: Array, seen: Array, buckets: Array, starts: Array) -> None:
    """Text `i` starts at `offsets[i]`, and each text ends with a delimiter."""
    count = 0
    for row in range(len(offsets) - 1):
        word_start, prefix, word, item, item_length = offsets[row], _PREFIX_SEED, _WORD_SEED, _ITEM_SEED, 0
        for index in range(offsets[row], offsets[row + 1] if offsets[row + 1] > offsets[row] + 1 else 0):
            character, character_class = characters[index], classes[index]
            if index < offsets[row] + _MAX_PREFIX_LENGTH and index + 1 < offsets[row + 1]:
                prefix = _extend_hash(prefix, character)
                count = _append_bucket(prefix, False, seen, buckets, count)
            if character_class >= _LETTER:
                word = _extend_hash(word, character)
            else:
                if index > word_start:
                    count = _hash_word(characters, classes, word_start, index, seen, buckets, count)
                    count = _append_bucket(word, True, seen, buckets, count)
                word_start, word = index + 1, _WORD_SEED
            if character_class >= _SYMBOL:
                item, item_length = _extend_hash(item, character), item_length + 1
            elif character_class == _DELIMITER and item_length:
                count = _append_bucket(item, True, seen, buckets, count)
                item, item_length = _ITEM_SEED, 0
        starts[row + 1] = count
        for index in range(starts[row], count):
            seen[buckets[index]] = False


@bare_kernel
def _weigh_hashes(
    buckets: Array,
    bucket_starts: Array,
    feature_by_bucket: Array,
    weights: Array,
    unknown_weight: float,
    indices: Array,
    values: Array,
    starts: Array,
) -> None:
    count = 0
    for row in range(len(starts) - 1):
        squared_norm = 1e-12
        for index in range(bucket_starts[row], bucket_starts[row + 1]):
            if buckets[index] < _TOKEN_BUCKET_START:
                feature = feature_by_bucket[buckets[index]]
                squared_norm += (weights[feature - 1] if feature else unknown_weight) ** 2
        scale = 1 / np.sqrt(squared_norm)
        for index in range(bucket_starts[row], bucket_starts[row + 1]):
            feature = feature_by_bucket[buckets[index]]
            if feature:
                indices[count] = feature - 1
                values[count] = weights[feature - 1] * (scale if buckets[index] < _TOKEN_BUCKET_START else 1.0)
                count += 1
        starts[row + 1] = count
