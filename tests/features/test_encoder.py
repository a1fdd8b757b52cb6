from dataclasses import asdict

import numpy as np
import polars as pl
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from samples import flows, read

import fedsentry
from fedsentry.features import grid
from fedsentry.features.encoder import expand
from fedsentry.features.fitting import fit_encoder
from fedsentry.features.summary import Summary, describe
from fedsentry.settings import Settings
from fedsentry.traffic.cells import Cells

VALUES = arrays(np.float32, st.integers(20, 200), elements=st.floats(width=32))


def cells_of(**columns):
    return Cells.of(pl.DataFrame(columns), sorted(columns))


def fitted(parts, encoding, **settings):
    summaries = [
        Summary({"a": len(part)}, describe(part, np.zeros(len(part), bool), encoding)) for part in parts
    ]
    return fit_encoder(summaries, Settings(encoding=encoding, keep=parts[0].columns, **settings))[0]


def encoded(encoder, cells):
    import jax.numpy as jnp

    return np.asarray(expand(jnp.asarray(encoder.pack(cells)), encoder.inputs))


@given(VALUES)
def test_no_cell_that_leaves_a_site_holds_under_20_rows(values):
    counts, present = grid.histograms(values[None])[0], np.count_nonzero(~np.isnan(values))
    assert all(count >= 20 for count in counts.values())
    assert sum(counts.values()) == (present if present >= 20 else 0)


@given(arrays(np.float32, 50, elements=st.floats(2.0**-39, 2.0**99, width=32)), st.sampled_from([-1, 1]))
def test_the_grid_keeps_order_and_is_within_an_eighth(sizes, sign):
    values = np.sort(sizes * sign)
    cells = grid.cells_of(values)
    assert (np.diff(cells) >= 0).all()
    assert ((values / grid.value_of(cells) >= 1) & (values / grid.value_of(cells) <= 1.125)).all()


def test_an_outlier_and_a_rare_word_stay_at_the_site():
    cells = cells_of(x=[5.0] * 99 + [123456.0], word=["tcp"] * 81 + ["secret"] * 19)
    columns = describe(cells, np.zeros(100, bool), "bins")
    assert grid.value_of(np.int32(list(columns["x"].histogram))).tolist() == [5]
    assert "secret" not in str(asdict(columns["word"]))
    assert describe(cells.take(np.arange(19)), np.zeros(19, bool), "zscore") == {}


@given(VALUES, VALUES, st.sampled_from(["bins", "zscore"]))
def test_inputs_are_finite_whatever_the_numbers(train, new, encoding):
    encoder = fitted([cells_of(x=train, y=np.arange(len(train)) % 7)], encoding)
    assert np.isfinite(encoded(encoder, cells_of(x=new, y=new))).all()


def test_federated_z_scores_equal_pooled_ones():
    x = np.random.default_rng(0).normal(1e4, 3, 500).astype(np.float32)
    encoder = fitted([cells_of(x=part) for part in np.split(np.sort(x), [40, 300])], "zscore")
    np.testing.assert_allclose(
        encoded(encoder, cells_of(x=x))[:, 0], (x - x.mean(dtype=float)) / x.std(dtype=float), atol=1e-3
    )


def test_bins_are_piecewise_linear_and_words_are_one_hot():
    frame = flows()
    cells = read(frame.select("Duration", "Proto", "Label")).cells
    encoder = fitted([cells], "bins", bins=16, whitening=0)
    inputs, (duration, _) = encoded(encoder, cells), encoder.features
    bins = len(duration.centres)
    assert 12 <= bins <= 17
    for n in range(bins):
        expected = np.interp(frame["Duration"], duration.edges[n : n + 2], [0, 1]) - duration.centres[n]
        np.testing.assert_allclose(inputs[:, n], expected, atol=1e-4)
    np.testing.assert_array_equal(
        inputs[:, bins : bins + 2], frame["Proto"].to_dummies()["Proto_tcp", "Proto_udp"]
    )


def test_full_whitening_leaves_a_columns_inputs_uncorrelated_and_the_columns_apart():
    rng = np.random.default_rng(0)
    word = rng.choice(["a", "b", "c", None], 4000, p=[0.6, 0.2, 0.1, 0.1]).tolist()
    x = np.where(rng.random(4000) < 0.2, np.nan, rng.integers(1, 9, 4000))
    cells = cells_of(word=word, x=x, y=rng.integers(5, size=4000))
    encoder = fitted([cells], "bins", whitening=0.5)
    inputs = encoded(encoder, cells)
    for column, width in ((0, 3), (2, 4)):
        own = inputs[:, np.flatnonzero(encoder.owners[:, column])[:width]]
        np.testing.assert_allclose(np.cov(own.T), np.eye(width), atol=0.03)
    changed = encoded(encoder, cells_of(word=word, x=x, y=np.zeros(4000))) != inputs
    assert encoder.owners[changed.any(axis=0)].any(axis=0).tolist() == [False, False, True]


def test_leaks_under_unknown_names_are_found_from_site_summaries():
    frame, rng = flows(3000), np.random.default_rng(0)
    frame = frame.with_columns(
        peer=pl.Series([f"10.0.0.{n}" for n in rng.integers(9, size=3000)]),
        counter=pl.int_range(3000),
        seen=pl.Series(rng.integers(1_700_000_000, 1_700_100_000, 3000)),
        verdict=pl.col("Label") != "Benign",
        kind=pl.col("Label").str.slice(0, 2),
        token=pl.Series([f"k{n}" for n in rng.permutation(3000)]),
        zero=0,
        nothing=pl.lit(None, pl.Float64),
    )
    found = fedsentry.inspect(frame, sites=5)
    assert set(found["used"]) == {"Bytes", "Duration", "Packets", "Proto"}
    expected = {"peer": "address", "counter": "row number", "seen": "time", "verdict": "second label"}
    expected |= {"kind": "second label", "token": "20 times", "zero": "constant", "nothing": "empty"}
    assert [name for name, reason in expected.items() if reason not in found["left_out"][name]] == []
    assert "verdict" in fedsentry.inspect(frame, sites=5, keep="verdict")["used"]


def test_a_column_that_gives_the_label_away_is_named():
    frame = flows(3000)
    frame = frame.with_columns(
        clock=pl.col("Label").rank("dense") + pl.Series(np.random.default_rng(0).random(3000)) / 2
    )
    assert list(fedsentry.inspect(frame, sites=5)["telltales"]) == ["clock"]
