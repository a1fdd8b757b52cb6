"""Time the flow table, context features included, on generated files.

    python benchmarks/flows.py [--scale 10] [--only capture]

Each input is read in a process of its own, so that the peak memory is that input's. Start-up is not timed.
"""

import argparse
import json
import random
import re
import shutil
import struct
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

from fedsentry.flows import Tally, read_flows, wire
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


def read(path, active_timeout):
    tally, began = Tally(), time.perf_counter()
    with path.open("rb") as file:
        chunks = read_flows(file, name=path.name, active_timeout=active_timeout, tally=tally, strict=True)
        flows = sum(chunk.height for chunk in chunks)
    seconds = time.perf_counter() - began
    # The peak that getrusage reports would include the parent's.
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) // 1024
    print(json.dumps({"seconds": seconds, "items": tally.packets or flows, "flows": flows, "peak": peak}))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scale", type=int, default=1, help="multiply the size of each input")
    parser.add_argument("--only", choices=INPUTS, action="append")
    parser.add_argument("--active-timeout", type=float, default=10)
    parser.add_argument("--no-tshark", action="store_true")
    parser.add_argument("--read", type=Path, help="read this file instead, and print the figures as JSON")
    options = parser.parse_args()
    if options.read:
        read(options.read, options.active_timeout)
        return
    for name in options.only or INPUTS:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, name)
            INPUTS[name](path, options.scale)
            command = [
                sys.executable,
                __file__,
                "--read",
                path,
                "--active-timeout",
                str(options.active_timeout),
            ]
            result = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
            line = (
                f"{name:10} {result['items']:>10,} lines or packets {result['flows']:>10,} flows "
                f"{result['seconds']:6.2f} s {result['items'] / result['seconds']:>10,.0f}/s "
                f"{result['peak']:>5} MB"
            )
            if name == "capture" and shutil.which("tshark") and not options.no_tshark:
                began = time.perf_counter()
                subprocess.run(
                    ["tshark", "-q", "-z", "conv,tcp", "-r", path], check=True, capture_output=True
                )
                seconds = time.perf_counter() - began
                line += f"; tshark {seconds:.2f} s, {seconds / result['seconds']:.1f}x as long"
            print(line, flush=True)


if __name__ == "__main__":
    main()
