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
