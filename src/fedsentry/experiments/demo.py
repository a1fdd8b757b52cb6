"""The whole way on synthetic captures: four hospitals train together, and new traffic raises alerts."""

from pathlib import Path
from typing import Any

from fedsentry.api import Run, train
from fedsentry.detection.detector import load
from fedsentry.flows.synthetic import ATTACKS, write_ward
from fedsentry.training.loop import OnRound

HOSPITALS = {
    "east": ("port_scan", "slow_mqtt"),
    "north": ("syn_flood", "mqtt_brute_force"),
    "south": ("arp_spoofing", "port_scan"),
    "west": ("slow_mqtt", "syn_flood"),
}


def demo(folder: Path, seed: int, on_round: OnRound | None = None) -> tuple[Run, list[dict[str, Any]]]:
    """The run, and the alerts for a capture that it has not seen."""
    wards, rules, unseen = folder / "wards", folder / "rules.toml", folder / "unseen.pcap"
    wards.mkdir(parents=True)
    for n, (name, attacks) in enumerate(HOSPITALS.items(), 1):
        write_ward(wards / f"{name}.pcap", seed=10 * seed + n, attacks=attacks, minutes=8)
    rules.write_text(write_ward(unseen, seed=10 * seed, attacks=list(ATTACKS), minutes=4))
    run = train(
        wards,
        folder / "run",
        rules=rules,
        split="file",
        rounds=30,
        epochs=4,
        gain=True,
        seed=seed,
        on_round=on_round,
    )
    return run, list(load(run).alerts(unseen))
