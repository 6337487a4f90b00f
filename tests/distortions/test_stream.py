import hashlib
from collections import Counter

import numpy as np
import pytest
from scipy import stats

from distortions import SpecError, Stream


def test_words_are_the_hash_of_key_and_block():
    stream = Stream(7, "2afc/val/cnn", 3)
    drawn = [stream.integer(2**64) for _ in range(16)]
    digests = [hashlib.blake2b(b"[7, '2afc/val/cnn', 3]%d" % block).digest() for block in (0, 1)]
    assert drawn == [int(word) for d in digests for word in np.frombuffer(d, "<u8")[::-1]]


def test_keys_that_sum_or_join_alike_are_independent():
    keys = [(1, 2), (2, 1), (0, 3), (12,), ("12",), ("1", "2"), ("1', '2",), (-12,), ()]
    assert len({Stream(*key).seed() for key in keys}) == len(keys)


def test_numpy_keys_equal_plain_ones():
    assert Stream(np.int64(5), np.str_("é")).seed() == Stream(5, "é").seed()


def test_a_float_key_is_refused():
    with pytest.raises(SpecError, match="integers and strings"):
        Stream(0.5)


def test_first_draws_of_neighbouring_rows_are_uniform():
    draws = [Stream(0, row).uniform(2, 5) for row in range(4000)]
    assert stats.kstest(draws, stats.uniform(2, 3).cdf).pvalue > 0.01


def test_choice_follows_its_weights():
    stream = Stream(1)
    counts = Counter(stream.choice("abcde", [0, 1, 0, 3, 0]) for _ in range(4000))
    assert set(counts) == {"b", "d"}
    assert counts["d"] / 4000 == pytest.approx(0.75, abs=0.025)
