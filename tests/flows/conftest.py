import io
import os
from itertools import pairwise
from pathlib import Path

import polars as pl
import pytest

from fedsentry.flows import Tally, read_flows, wire


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("FEDSENTRY_DATA"):
        pytest.skip("FEDSENTRY_DATA does not name the folder of real data")
    return Path(os.environ["FEDSENTRY_DATA"])


class Pieces:
    """A stream that gives its bytes in the pieces that `cuts` mark."""

    def __init__(self, data, cuts):
        bounds = sorted({0, *cuts, len(data)})
        self._pieces = (data[start:end] for start, end in pairwise(bounds))

    def read1(self, size=-1):
        return next(self._pieces, b"")


@pytest.fixture(scope="session")
def read():
    """Read bytes or a stream to its end, and return the flows and the tally."""

    def read(data, *, active_timeout=0, strict=True, cuts=()):
        if isinstance(data, bytes):
            data = Pieces(data, cuts) if cuts else io.BytesIO(data)
        tally = Tally()
        chunks = list(
            read_flows(data, name="input", active_timeout=active_timeout, tally=tally, strict=strict)
        )
        return pl.concat(chunks) if chunks else pl.DataFrame(), tally

    return read


@pytest.fixture(scope="session")
def pcap(tmp_path_factory):
    """Turn (time, frame) pairs into the bytes of a capture."""
    path = tmp_path_factory.mktemp("pcap") / "packets.pcap"

    def pcap(packets):
        wire.write_pcap(path, packets)
        return path.read_bytes()

    return pcap


@pytest.fixture(scope="session")
def zeek_log():
    """A header, and a function that makes the line of a connection at some time."""
    fields = "#fields ts uid id.orig_h id.orig_p id.resp_h id.resp_p proto duration conn_state\n"
    header = "#separator \\x09\n" + fields.replace(" ", "\t")
    return header.encode(), lambda ts: f"{ts}\tC{ts}\t10.0.0.1\t40000\t10.0.0.2\t80\ttcp\t0.5\tSF\n".encode()
