import json

import numpy as np
import onnx
import onnxruntime
import polars as pl
import pytest
from samples import flows

import fedsentry


def session_of(detector, path):
    detector.to_onnx(path)
    onnx.checker.check_model(path, full_check=True)
    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(path)
    return session, {
        name: json.loads(value) for name, value in session.get_modelmeta().custom_metadata_map.items()
    }


@pytest.mark.parametrize(
    "settings",
    [{}, {"window": 3}, {"model": "mlp", "recipe": "plain"}, {"model": "linear", "window": 2}],
    ids=str,
)
def test_onnx_runtime_agrees_from_raw_cells(settings, tmp_path):
    gaps = pl.when(pl.col("Packets") % 7 > 0).then("Bytes")
    detector = fedsentry.load(
        fedsentry.train(flows().with_columns(Bytes=gaps), tmp_path / "run", sites=2, rounds=2, **settings)
    )
    session, about = session_of(detector, tmp_path / "model.onnx")
    rows = flows(200, seed=1).rename(str.lower).with_columns(pl.col("bytes").cast(pl.Float64))
    rows[0, "bytes"], rows[1, "duration"], rows[2, "bytes"], rows[3, "proto"], rows[4, "proto"] = (
        None,
        np.inf,
        2e38,
        "gre",
        "UDP",
    )
    feed = {
        "numbers": rows[about["numbers"]].to_numpy().astype(np.float32),
        "words": rows[about["words"]].to_numpy(),
    }
    if window := settings.get("window"):
        steps = np.maximum(np.arange(200)[:, None] + np.arange(1 - window, 1), 0)
        feed = {name: cells[steps] for name, cells in feed.items()}
    probabilities, score = session.run(["probabilities", "score"], feed)
    assert about["classes"] == list(detector.classes)
    np.testing.assert_allclose(probabilities, detector.predict_proba(rows), atol=1e-4)
    np.testing.assert_allclose(score, detector.predict(rows)["score"], atol=1e-4)


def test_the_cnn_agrees_with_onnx_runtimes_plain_convolutions(tmp_path):
    images = np.random.default_rng(0).random((100, 144), np.float32)
    run = fedsentry.train(
        (images, np.arange(100) % 3), tmp_path / "run", model="cnn", sites=1, rounds=1, epochs=1
    )
    session, _ = session_of(fedsentry.load(run), tmp_path / "model.onnx")
    np.testing.assert_allclose(
        session.run(None, {"numbers": images})[0], fedsentry.load(run).predict_proba(images), atol=1e-4
    )


def test_words_in_mixed_case_score_as_in_detect(faults, tmp_path):
    rows = pl.read_csv(faults / "mixed_case.csv")
    detector = fedsentry.load(fedsentry.train(rows, tmp_path / "run", sites=2, rounds=3))
    session, about = session_of(detector, tmp_path / "model.onnx")
    feed = {
        "numbers": rows[about["numbers"]].cast(pl.Float32).to_numpy(),
        "words": rows[about["words"]].to_numpy(),
    }
    assert "TLSv1.2" in rows["version"]
    np.testing.assert_allclose(session.run(["score"], feed)[0], detector.predict(rows)["score"], atol=1e-4)


@pytest.mark.filterwarnings("ignore::fedsentry.FedsentryWarning")
def test_every_spelling_that_detect_reads_as_a_word_is_that_word(tmp_path):
    written = {
        "proto": ["tcp", "udp", " TcP\u00a0", "6", "17.0", "tcpx", ""],
        "history": ["ShA", "Sha", " ShA", "SHA", "sha", "Sha", "S"],
        "flag": ["true", "false", "T", "f", "TRUE", "tt", "-"],
        "name": ["a.c|(", "Ünï", "abc", "A.C|(", "üNÏ", "a.c", "x"],
        "dport": ["80", "443", "HTTP", "0x1bb", "80.0", "8080", "https"],
    }
    rng = np.random.default_rng(0)
    train = pl.DataFrame({name: rng.choice(cells[:2], 400) for name, cells in written.items()})
    train = train.with_columns(label=rng.choice(["benign", "attack"], 400))
    detector = fedsentry.load(fedsentry.train(train, tmp_path / "run", sites=1, rounds=1))
    session, about = session_of(detector, tmp_path / "model.onnx")
    rows = pl.DataFrame(written)
    ports = np.array([[80], [443], [80], [443], [80], [8080], [443]], np.float32)
    assert (about["numbers"], set(about["words"])) == (["dport"], set(written))
    (score,) = session.run(["score"], {"numbers": ports, "words": rows[about["words"]].to_numpy()})
    np.testing.assert_allclose(score, detector.predict(rows)["score"], atol=1e-5)
