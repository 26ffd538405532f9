import re
from collections import Counter
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

import foldwise as fw
from foldwise.preprocessing.ngrams import CHARACTER_FLAG, MAX_TEXT_LENGTH, iter_ngram_counts
from foldwise.preprocessing.preprocessor import Preprocessor
from tests.text_tables import make_reviews


def count_hashes(text):
    (chunk,) = iter_ngram_counts([text])
    return dict(zip(chunk.hashes.tolist(), chunk.counts.tolist(), strict=True))


def list_words(text):
    tokens = re.findall(r"\w+|[^\w\s]", text.lower())
    return tokens + [f"{a} {b}" for a, b in pairwise(tokens)]


def list_characters(text):
    words = [f" {word} " for word in text.lower().split()]
    return [word[start : start + 4] for word in words for start in range(len(word) - 3)]


@pytest.mark.parametrize("text", ["Not good,  not GOOD!", "a", "да нет да", "ab ba ab ba 12 21"])
def test_counts_match_a_regular_expression(text):
    counts = count_hashes(text)
    for flag, ngrams in ((0, list_words(text)), (CHARACTER_FLAG, list_characters(text))):
        actual = [count for key, count in counts.items() if key & CHARACTER_FLAG == flag]
        assert sorted(actual) == sorted(Counter(ngrams).values())


def test_hashes_are_stable_as_saved_models_need():
    assert count_hashes("") == {0: 1}
    assert list(count_hashes("ok")) == [1887622694, 3975090780]


def test_words_of_other_scripts():
    def count_words(text):
        return sum(key < CHARACTER_FLAG for key in count_hashes(text))

    assert count_words("很好吃") == 3 + 2
    assert count_words("बहुत अच्छा") == 2 + 1
    assert count_hashes("ＧＯＯＤ Straße") == count_hashes("good STRASSE")
    assert count_words("\ud800 x") == 2 + 1


def test_a_long_text_is_truncated():
    text = "word " * (MAX_TEXT_LENGTH // 5)
    assert count_hashes(text + "more") == count_hashes(text)


def test_vectors_match_scikit_learn():
    from sklearn.feature_extraction.text import TfidfVectorizer

    texts = make_reviews(1200)[0].review
    _, features = Preprocessor.fit_transform(fw.read_table(texts.to_frame()), usage="linear")
    matrix, indices = features.texts[0]
    expected = 0
    for analyzer, norm in ((list_words, 0.85), (list_characters, 0.5)):
        vectorizer = TfidfVectorizer(analyzer=analyzer, sublinear_tf=True, min_df=3)
        block = norm * vectorizer.fit(texts.unique()).transform(texts[:50])
        expected = expected + (block @ block.T).toarray()
    actual = matrix[indices[:50]]
    np.testing.assert_allclose((actual @ actual.T).toarray(), expected, atol=1e-5)


def test_components_have_nearly_the_variance_of_an_exact_decomposition():
    preprocessor, features = Preprocessor.fit_transform(
        fw.read_table(make_reviews(400)[0][["review"]])
    )
    (encoder,), (matrix, indices) = preprocessor.text_encoders, features.texts[0]
    dense = matrix[indices][:, encoder.projected_indices].toarray()
    values = np.linalg.svd(dense - dense.mean(axis=0), compute_uv=False)
    expected = np.sum(values[: features.numbers.shape[1]] ** 2) / len(dense)
    assert 0.85 * expected < features.numbers.var(axis=0).sum() <= 1.001 * expected


def test_the_vocabulary_omits_what_one_text_has_however_often():
    X = make_reviews(300)[0][["review"]]
    X.loc[:9, "review"] = "my password is hunter2 hunter2 hunter2"
    (encoder,) = Preprocessor.fit(fw.read_table(X)).text_encoders
    assert not count_hashes("hunter2").keys() & set(encoder.hashes.tolist())


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("user{0}@example.com", "identifier"),
        ("{0:08x}-9c1d-4e2f-8a3b-{0:012x}", "identifier"),
        ("INV 2024 {0} A{0}", "identifier"),
        ("Anna {1} <anna{0}@example.com>", "identifier"),
        ("Anna {1}", "identifier"),
        ("https://example.com/a/b/{0}", "identifier"),
        ("the parcel {0} came late", "text"),
        ("посылка {0} пришла поздно", "text"),
        ("包裹{0}到得很晚而且坏了", "text"),
        ("พัสดุมาถึงช้ามากและกล่องเสียหาย{0}", "text"),
    ],
)
def test_identifiers_are_not_text(template, expected):
    cells = [template.format(n, "".join(chr(97 + int(d)) for d in str(n))) for n in range(100)]
    assert fw.read_table(pd.DataFrame({"note": cells}))["note"].kind == expected
