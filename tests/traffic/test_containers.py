"""A packed file is read as the file in it, and a format that is not read is refused by its name."""

import bz2
import gzip
import io
import lzma
import pickle
import re
import struct
import tarfile

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from samples import assert_same_table, flows, read

from fedsentry import FedsentryError
from fedsentry.flows import wire
from fedsentry.traffic.archives import zipfile
from fedsentry.traffic.formats import read_file, read_stream
from fedsentry.traffic.stream import Reading
from fedsentry.traffic.unpacking import zstd

FRAME = flows(300)
CSV = FRAME.write_csv().encode()
ZEEK = (
    b"#fields ts id.orig_h id.orig_p id.resp_h id.resp_p proto conn_state\n1 10.0.0.1 9 10.0.0.2 53 udp SF\n"
).replace(b" ", b"\t")


def zipped(files, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def written(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def tarred(buffer):
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        entry = tarfile.TarInfo("a.csv")
        entry.size = len(CSV)
        archive.addfile(entry, io.BytesIO(CSV))


class Pipe:
    """Cannot seek, and gives a few bytes at a time."""

    def __init__(self, content):
        self.content = io.BytesIO(content)

    def read1(self, size):
        return self.content.read(min(size, 3 if self.content.tell() < 9 else 5000))


def zstd_with_checksum(content):
    return zstd.compress(content, options={zstd.CompressionParameter.checksum_flag: 1})


STREAMS = {"gzip": gzip.compress, "zstd": zstd_with_checksum, "xz": lzma.compress, "bz2": bz2.compress}
PACKERS = {
    **STREAMS,
    "zip": lambda content: zipped({"a": content}),
    "zip from macOS": lambda content: zipped({"d/": b"", "d/a": content, "__MACOSX/d/._a": b"\0\5"}),
    "zip by bzip2": lambda content: zipped({"a": content}, zipfile.ZIP_BZIP2),
    "gzip in zip": lambda content: zipped({"a": gzip.compress(content)}),
    "zstd from pzstd": lambda content: struct.pack("<3I", 0x184D2A50, 4, 0) + zstd.compress(content),
}


@pytest.fixture
def saved(tmp_path):
    def saved(content, name="input"):
        (tmp_path / name).write_bytes(content)
        return tmp_path / name

    return saved


@pytest.mark.parametrize("packer", PACKERS)
def test_a_packed_table_log_or_capture_is_read_from_a_file_or_a_pipe(packer, saved, tmp_path):
    packet = wire.udp(wire.host("10.0.0.1"), wire.host("10.0.0.2"), (5_000, 53), 9)
    wire.write_pcap(tmp_path / "capture", [(1, packet)])
    capture = (tmp_path / "capture").read_bytes()
    for content in (CSV, FRAME.write_ndjson().encode(), written(FRAME.write_parquet), ZEEK, capture):
        plain = pl.concat(read_file(saved(content), Reading()))
        packed = PACKERS[packer](content)
        assert plain.height
        assert_frame_equal(pl.concat(read_file(saved(packed), Reading())), plain)
        assert_frame_equal(pl.concat(read_stream(Pipe(packed), "pipe", Reading())), plain)


@pytest.mark.parametrize("packer", STREAMS)
def test_streams_that_were_joined_are_read_whole(packer, saved):
    pack = STREAMS[packer]
    joined = pack(CSV[:1000]) + pack(b"") + pack(CSV[1000:])
    assert_same_table(read(saved(joined, "small.csv.zst")), read(FRAME))


@pytest.mark.parametrize("packer", STREAMS)
def test_a_cut_off_table_is_refused_in_training_and_named_in_detection(packer, saved):
    pack = STREAMS[packer]
    middle = CSV.index(b"\n", 1000) - 1
    path = saved(pack(CSV[:middle]) + pack(CSV[middle:])[:12])
    with pytest.raises(FedsentryError, match="it is cut off"):
        read(path)
    reading = Reading(strict=False)
    assert sum(map(len, read_file(path, reading))) == CSV[:middle].count(b"\n") - 1
    assert (reading.tally.cut_off, reading.tally.bad_lines) == ([str(path)], 1)


@pytest.mark.parametrize("packer", [*STREAMS, "zip"])
@pytest.mark.parametrize("strict", [True, False])
def test_a_damaged_file_is_refused(packer, strict, saved):
    packed = PACKERS[packer](CSV)
    damaged = [packed[:200] + bytes(100) + packed[300:]]
    damaged.append(packed[:-30] if packer == "zip" else packed + b"damage" + packed[6:])
    for content in damaged:
        with pytest.raises(FedsentryError, match="Cannot read"):
            list(read_file(saved(content), Reading(strict=strict)))


def test_a_zip_with_a_damaged_name_is_refused(saved):
    with pytest.raises(FedsentryError, match="Cannot read"):
        read(saved(zipped({"é.csv": CSV}).replace("é".encode(), b"\xff\xff")))


def test_a_zip_of_several_files_is_read_like_a_folder(saved):
    rows = FRAME.drop("Label").write_csv()
    files = {
        "set/train/benign.csv": rows,
        "set/train/scan.csv.gz": gzip.compress(rows.encode()),
        "../set/test/scan.csv": rows[: rows.index("\n", 500)],
        "set/README": "Flows of ward 7.",
        "__MACOSX/set/._README": b"\0\5",
    }
    path = saved(zipped(files), "set.zip")
    table = read(path)
    assert table.sources == ("test/scan", "train/benign", "train/scan")
    assert (~table.is_test).sum() == 600
    assert f"Passed over {path}/set/README: no table, capture or flow log." in table.notes
    assert f"Passed over {path}/__MACOSX: hidden." in table.notes
    with pytest.raises(FedsentryError, match="a zip archive of 4 files"):
        list(read_stream(Pipe(path.read_bytes()), "pipe", Reading()))


def test_images_in_a_zip_find_their_labels(saved):
    images = struct.pack(">4I", 0x803, 2, 1, 2) + bytes([0, 255, 255, 0])
    labels = struct.pack(">2I", 0x801, 2) + bytes([7, 3])
    files = {"a-images-idx3-ubyte.xz": lzma.compress(images), "a-labels-idx1-ubyte.xz": lzma.compress(labels)}
    table = read(saved(zipped(files)))
    assert table.cells.numbers.tolist() == [[0, 1], [1, 0]]
    assert [table.labels.names[n] for n in table.labels.index] == ["7", "3"]


def with_password(content):
    flags = content.index(b"PK\x01\x02") + 8
    return content[:flags] + b"\1" + content[flags + 1 :]


FOREIGN = [
    (b"% KDD\n\n@RELATION 'mine'\n@attribute x real\n@data\n1,a\n2,b\n", "an ARFF file"),
    (zipped({"[Content_Types].xml": "<a/>", "xl/workbook.xml": "<a/>"}), "a workbook"),
    (zipped({"mimetype": "application/vnd.oasis.opendocument.spreadsheet", "content.xml": ""}), "a workbook"),
    (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "a workbook"),
    (b"7z\xbc\xaf\x27\x1c\0\4", "a 7z archive"),
    (b"Rar!\x1a\x07\1\0", "a RAR archive"),
    (gzip.compress(written(tarred)), "a tar archive"),
    (b"\x04\x22\x4d\x18\x64\x40" + CSV, "LZ4"),
    (b"\xff\x06\0\0sNaPpY", "Snappy"),
    (lzma.compress(CSV, lzma.FORMAT_ALONE), "lzma"),
    (b"\x89HDF\r\n\x1a\n", "an HDF5 file"),
    (written(FRAME.write_ipc), "Arrow or Feather"),
    (written(FRAME.write_ipc_stream), "Arrow or Feather"),
    (written(FRAME.write_avro), "an Avro file"),
    (b"SQLite format 3\0", "SQLite"),
    (written(lambda file: np.save(file, np.eye(2))), "a NumPy array"),
    (pickle.dumps([1]), "pickle"),
    (b"MATLAB 5.0 MAT-file, Platform: posix, Created on: Monday", "MATLAB"),
    (b"%PDF-1.7\n", "PDF"),
    (b"\x0c\xa5\2\0", "an nfcapd file"),
    (b"snoop\0\0\0", "snoop"),
    (CSV.decode().encode("utf-16"), "UTF-16"),
    (CSV.decode().encode("utf-16-le"), "UTF-16"),
    (CSV.decode().encode("utf-16-be"), "UTF-16"),
    (b"<!DOCTYPE html>\n<html>a,b\n", "a web page"),
    (b'<?xml version="1.0"?>\n', "an XML document"),
    (FRAME.write_json().encode(), "a JSON array"),
    (b'[\n{"a": 1},\n{"a": 2}\n]\n', "a JSON array"),
    (b"[]", "a JSON array"),
    (b'{\n  "a": 1\n}\n', "a JSON document"),
    (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS"),
    (b"a\n" + np.random.default_rng(0).bytes(5000), "not UTF-8 text"),
    (CSV.replace(b",", b"  "), "no comma, semicolon, tab or bar"),
    (with_password(zipped({"a": CSV})), "a password"),
    (zipped({"a.csv": CSV, "./a.csv": CSV}), "two files of one name"),
    (gzip.compress(gzip.compress(gzip.compress(gzip.compress(CSV)))), "packed over 3 times"),
]


@pytest.mark.parametrize(("content", "name"), FOREIGN, ids=lambda each: each if isinstance(each, str) else "")
def test_a_format_that_is_not_read_is_refused_by_its_name(content, name, saved):
    path = saved(content, "a.csv")
    with pytest.raises(FedsentryError, match=re.escape(name)):
        read(path)
    with pytest.raises(FedsentryError, match=re.escape(name)):
        list(read_stream(Pipe(content), "pipe", Reading(strict=False)))
