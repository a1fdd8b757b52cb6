"""Time `detect`, from a file's bytes to alerts.

    python benchmarks/detect.py SAMPLE [--scale 10] [--only capture]

`table` repeats the CICIoMT2024 sample, and the other inputs are generated. Each is scored by a default model
trained on such input, in a process of its own, so that the peak memory is that input's. Start-up is untimed.
"""

import argparse
import gzip
import json
import random
import re
import shutil
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

import fedsentry
from fedsentry.detection.watch import Watch
from fedsentry.flows import wire
from fedsentry.flows.states import ACK, FIN, PSH, SYN

START = 1_700_000_000
FIELDS = (
    "ts uid id.orig_h id.orig_p id.resp_h id.resp_p proto service duration orig_bytes resp_bytes conn_state "
    "local_orig local_resp missed_bytes history orig_pkts orig_ip_bytes resp_pkts resp_ip_bytes "
    "tunnel_parents"
)


def connections(count):
    """Rows of a conn.log: 100 a second, from 2,000 clients to 200 servers."""
    draw = random.Random(0).randrange
    for n in range(count):
        sent, received = draw(2_000), draw(50_000)
        yield (
            *(round(START + n / 100 - draw(10**6) / 1e6, 6), f"C{draw(16**17):017x}"),
            *(f"10.1.{draw(8)}.{draw(250)}", draw(32_768, 61_000), f"10.2.0.{draw(200)}", draw(1_024)),
            *("tcp", "http", draw(10**6) / 1e6, sent, received, ("SF", "SF", "S0", "REJ")[draw(4)]),
            *("T", "F", 0, "ShADadFf", 6, sent + 240, 5, received + 200, "-"),
        )


def write_zeek_tsv(path, scale):
    with path.open("w") as file:
        print("#fields", *FIELDS.split(), sep="\t", file=file)
        file.writelines("\t".join(map(str, row)) + "\n" for row in connections(400_000 * scale))


def write_zeek_json(path, scale):
    with path.open("w") as file:
        for row in connections(200_000 * scale):
            print(json.dumps(dict(zip(FIELDS.split(), row, strict=True)), separators=(",", ":")), file=file)


def write_suricata(path, scale):
    with path.open("w") as file:
        for n, row in enumerate(connections(100_000 * scale)):
            moment = datetime.fromtimestamp(row[0], UTC).strftime("%Y-%m-%dT%H:%M:%S.%f%z")
            counts = {
                "pkts_toserver": 6,
                "pkts_toclient": 5,
                "bytes_toserver": row[17],
                "bytes_toclient": row[19],
            }
            event = {"timestamp": moment, "flow_id": n, "event_type": "flow", "proto": "TCP"}
            event |= dict(zip(("src_ip", "src_port", "dest_ip", "dest_port"), row[2:6], strict=True))
            event["flow"] = counts | {"start": moment, "end": moment, "state": "closed", "reason": "timeout"}
            event["tcp"] = {"tcp_flags": "1b", "tcp_flags_ts": "1b", "tcp_flags_tc": "1b", "state": "closed"}
            print(json.dumps(event, separators=(",", ":")), file=file)


def write_capture(path, scale):
    """30,000 connections of 13 packets, 100 a second, each lasting about three seconds."""
    draw, packets = random.Random(0).randrange, []
    steps = [(0, SYN), (1, SYN | ACK), (0, ACK), *[(0, PSH | ACK), (1, PSH | ACK)] * 3, (0, ACK)]
    steps += [(0, FIN | ACK), (1, FIN | ACK), (0, ACK)]
    for row in connections(30_000):
        hosts, ports, numbers, now = [wire.host(row[2]), wire.host(row[4])], (row[3], row[5]), [0, 0], row[0]
        for side, flags in steps:
            size, order = draw(20, 400) if flags & PSH else 0, slice(None, None, -1 if side else 1)
            packets.append((now, wire.tcp(*hosts[order], ports[order], flags, tuple(numbers[order]), size)))
            numbers[side] += size + bool(flags & (SYN | FIN))
            now += draw(500) / 1_000
    write_repeated(path, packets, scale, 310)


def write_flood(path, scale):
    """300,000 one-packet flows at 100,000 a second: more than the flow table holds."""
    draw, target = random.Random(0).randrange, wire.host("10.2.0.1")
    sources = (wire.host(f"10.{draw(256)}.{draw(256)}.{draw(256)}") for _ in range(300_000))
    frames = (wire.tcp(source, target, (draw(1_024, 65_536), 80), SYN, (0, 0), 0) for source in sources)
    write_repeated(path, [(START + n / 1e5, frame) for n, frame in enumerate(frames)], scale, 3)


def write_repeated(path, packets, times, seconds_apart):
    wire.write_pcap(path, packets)
    records = bytearray(path.read_bytes()[24:])
    with path.open("ab") as file:
        for _ in range(times - 1):
            at = 0
            while at < len(records):
                seconds, length = struct.unpack_from("<I4xI", records, at)
                struct.pack_into("<I", records, at, seconds + seconds_apart)
                at += 16 + length
            file.write(records)


INPUTS = {
    "zeek-tsv": write_zeek_tsv,
    "zeek-json": write_zeek_json,
    "suricata": write_suricata,
    "capture": write_capture,
    "flood": write_flood,
}


def write_table(path, scale, sample):
    header, _, rows = gzip.decompress(sample.read_bytes()).partition(b"\n")
    with path.open("wb") as file:
        file.writelines([header + b"\n", *[rows] * (10 * scale)])


def model_for(name, path, sample):
    """The generated inputs get arbitrary labels, by the port that a flow goes to or, in the flood,
    comes from.
    """
    if name == "table":
        return fedsentry.train(sample, path.with_name("run"), rounds=2, epochs=1)
    rules, head = path.with_name("rules.toml"), path.with_name("head")
    condition = 'source_port = "1-9000"' if name == "flood" else 'target_port = "0-99"'
    rules.write_text(f'default = "benign"\n[[rule]]\nlabel = "attack"\n{condition}\n')
    with path.open("rb") as file:
        head.write_bytes(file.read(8_000_000).rpartition(b"\n")[0])
    return fedsentry.train(head, path.with_name("run"), rules=rules, rounds=3, epochs=1)


def score(model, path, as_csv):
    detector = fedsentry.load(model)
    next(detector.alerts(path), None)  # compiles the kernels
    watch = Watch(detector, as_csv, as_csv)
    began = time.perf_counter()
    for _ in watch.output(watch.scan.sources(path)):
        pass
    seconds = time.perf_counter() - began
    # The peak that getrusage reports would include the parent's.
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) // 1024
    print(
        json.dumps(
            {"seconds": seconds, "items": watch.account.tally.packets or watch.counts().rows, "peak": peak}
        )
    )


def latency(model, log):
    """Seconds from appending a line to reading its alert, once the first alert has come."""
    header, *lines = log.read_text().splitlines(keepends=True)[:5000]
    flagged = [
        line for line, alert in zip(lines, fedsentry.load(model).predict(log)["alert"], strict=False) if alert
    ]
    live, waits = log.with_name("live"), []
    live.write_text(header)
    command = [sys.executable, "-m", "fedsentry", "detect", model, live, "--follow", "--all"]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process,
        live.open("a") as file,
    ):
        for line in flagged[:11]:
            began = time.perf_counter()
            print(line, end="", file=file, flush=True)
            process.stdout.readline()
            waits.append(time.perf_counter() - began)
        process.terminate()
    print(
        f"a followed line is alerted after {statistics.median(waits[1:]):.2f} s, at worst "
        f"{max(waits[1:]):.2f} s"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sample", type=Path)
    parser.add_argument("--scale", type=int, default=1, help="multiply the size of each input")
    parser.add_argument("--only", choices=["table", *INPUTS], action="append")
    parser.add_argument("--csv", action="store_true", help="time --format csv --all")
    parser.add_argument(
        "--score", type=Path, help="score SAMPLE with this model, and print the figures as JSON"
    )
    options = parser.parse_args()
    if options.score:
        return score(options.score, options.sample, options.csv)
    writers = {"table": lambda path, scale: write_table(path, scale, options.sample), **INPUTS}
    for name in options.only or writers:
        with tempfile.TemporaryDirectory() as folder:
            writers[name](path := Path(folder, name), options.scale)
            model = model_for(name, path, options.sample)
            command = [sys.executable, __file__, path, "--score", model, *["--csv"] * options.csv]
            found = json.loads(subprocess.check_output(command))
            line = (
                f"{name:10} {found['items']:>10,} rows or packets "
                f"{found['items'] / found['seconds']:>10,.0f}/s {found['peak']:>5} MB"
            )
            if name == "capture" and shutil.which("tshark") and options.scale == 1:
                began = time.perf_counter()
                subprocess.run(
                    ["tshark", "-q", "-z", "conv,tcp", "-r", path], check=True, capture_output=True
                )
                line += f"; tshark takes {(time.perf_counter() - began) / found['seconds']:.1f}x as long"
            print(line, flush=True)
            if name == "zeek-tsv" and options.scale == 1:
                latency(model, path)
    return None


if __name__ == "__main__":
    main()
