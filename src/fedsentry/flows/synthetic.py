"""Captures of an imaginary ward, for the demo and for tests. They are written to files and never sent."""

import random
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from fedsentry.errors import FedsentryError, suggestion
from fedsentry.flows import wire
from fedsentry.flows.states import ACK, FIN, PSH, RST, SYN
from fedsentry.flows.wire import Host, Packet, host

RULES = """\
default = "benign"

[[rule]]
label = "port_scan"
source = "10.20.0.201"

[[rule]]
label = "syn_flood"
source = "198.51.100.0/24"

[[rule]]
label = "arp_spoofing"
source_mac = "02:00:0a:14:00:ca"

[[rule]]
label = "slow_mqtt"
source = "10.20.0.203"

[[rule]]
label = "mqtt_brute_force"
source = "10.20.0.204"
"""
"""A rules file that labels every ward."""

START = 1_700_000_000
_GATEWAY, _BROKER, _RECORDS, _NAMES, _POLLER, _RETIRED = (host(f"10.20.0.{n}") for n in range(1, 7))
_SCANNER, _SPOOFER, _HOARDER, _GUESSER = (host(f"10.20.0.{n}") for n in range(201, 205))
_MQTT, _HL7, _DNS, _NTP, _HTTPS = 1883, 2575, 53, 123, 443


def write_ward(path: str | Path, *, seed: int, attacks: Sequence[str] = (), minutes: float = 5.0) -> str:
    """Write a pcap file of a ward's traffic with some of `ATTACKS` mixed in, and return `RULES`.

    Each attack comes in a few bursts, spread over the capture so that early and late parts both have some.
    """
    for attack in attacks:
        if attack not in ATTACKS:
            raise FedsentryError(f"There is no synthetic attack {attack!r}. {suggestion(attack, ATTACKS)}")
    if not 1 <= minutes <= 600:
        raise FedsentryError(f"Cannot write a ward of {minutes} minutes. Give 1 to 600.")
    ward = _Ward(seed, minutes * 60)
    _daily_work(ward)
    bursts = max(2, round(minutes * 0.6))
    for attack in attacks:
        for burst in range(bursts):
            share = ward.seconds / bursts
            ATTACKS[attack](ward, share * (burst + ward.random.uniform(0.1, 0.4)), share * 0.5)
    wire.write_pcap(path, ward.packets)
    return RULES


class _Ward:
    def __init__(self, seed: int, seconds: float) -> None:
        self.random = random.Random(seed)
        self.seconds = seconds
        self.packets: list[Packet] = []
        self.devices = [
            host(f"10.20.0.{n}") for n in self.random.sample(range(20, 200), self.random.randint(24, 32))
        ]
        self._latency = self.random.uniform(0.0004, 0.002)

    def add(self, time: float, frame: bytes) -> float:
        """Record a frame, and return when an answer to it would come."""
        if time < self.seconds:
            self.packets.append((START + time, frame))
        return time + self._latency * (0.5 + self.random.expovariate(1.5))

    def every(self, seconds: float) -> Iterator[float]:
        time = self.random.uniform(0, seconds)
        while time < self.seconds:
            yield time
            time += seconds * self.random.uniform(0.85, 1.15)

    def during(self, start: float, seconds: float, fewest: int, most: int) -> list[float]:
        return sorted(
            start + self.random.uniform(0, seconds) for _ in range(self.random.randint(fewest, most))
        )

    def client_port(self) -> int:
        return self.random.randint(32_768, 60_999)

    def ask(self, time: float, client: Host, server: Host, port: int, sizes: tuple[int, int]) -> None:
        own = self.client_port()
        time = self.add(time, wire.udp(client, server, (own, port), sizes[0]))
        if self.random.random() > 0.02:
            self.add(time, wire.udp(server, client, (port, own), sizes[1]))


class _Connection:
    """A TCP connection, which begins with the client's SYN."""

    def __init__(self, ward: _Ward, time: float, client: Host, server: Host, port: int) -> None:
        self.time = time
        self._ward = ward
        self._hosts, self._ports = (client, server), (ward.client_port(), port)
        self._next = [ward.random.getrandbits(32), ward.random.getrandbits(32)]
        self.client(SYN)

    def client(self, flags: int, size: int = 0) -> "_Connection":
        return self._send(0, flags, size)

    def server(self, flags: int, size: int = 0) -> "_Connection":
        return self._send(1, flags, size)

    def accept(self) -> "_Connection":
        return self.server(SYN | ACK).client(ACK)

    def exchange(self, request: int, answer: int) -> "_Connection":
        return self.client(PSH | ACK, request).server(PSH | ACK, answer).client(ACK)

    def mqtt_connect(self) -> "_Connection":
        return self.accept().exchange(self._ward.random.randint(30, 70), 4)

    def close(self) -> None:
        self.client(FIN | ACK).server(FIN | ACK).client(ACK)

    def _send(self, side: int, flags: int, size: int) -> "_Connection":
        other = 1 - side
        numbers = (self._next[side], self._next[other] if flags & ACK else 0)
        ports = (self._ports[side], self._ports[other])
        frame = wire.tcp(self._hosts[side], self._hosts[other], ports, flags, numbers, size)
        self.time = self._ward.add(self.time, frame)
        self._next[side] += size + bool(flags & (SYN | FIN))
        return self


def _daily_work(ward: _Ward) -> None:
    """Benign traffic. It has its own refused, unanswered, idle and brief connections, as a real ward does."""
    for number, device in enumerate(ward.devices):
        (_monitor, _monitor, _pump, _terminal)[number % 4](ward, device)
        _housekeeping(ward, device)


def _monitor(ward: _Ward, device: Host) -> None:
    """Publishes vital signs over one connection for as long as it is on."""
    connection = _Connection(ward, ward.random.uniform(0, 3), device, _BROKER, _MQTT).mqtt_connect()
    size = ward.random.randint(40, 200)
    for time in ward.every(ward.random.uniform(1, 6)):
        connection.time = max(time, connection.time)
        connection.client(PSH | ACK, size + ward.random.randint(0, 12)).server(ACK)


def _pump(ward: _Ward, device: Host) -> None:
    """Connects for each report, and now and then has nothing to say."""
    for time in ward.every(ward.random.uniform(8, 20)):
        connection = _Connection(ward, time, device, _BROKER, _MQTT).mqtt_connect()
        if ward.random.random() > 0.15:
            connection.exchange(ward.random.randint(40, 240), 4)
        connection.close()


def _terminal(ward: _Ward, device: Host) -> None:
    """Sends HL7 messages and fetches pages."""
    draw = ward.random.randint
    for time in ward.every(ward.random.uniform(8, 20)):
        port, sizes = ward.random.choice(
            [(_HL7, (draw(300, 1_200), draw(90, 160))), (_HTTPS, (draw(200, 600), draw(300, 1_400)))]
        )
        _Connection(ward, time, device, _RECORDS, port).accept().exchange(*sizes).close()


def _housekeeping(ward: _Ward, device: Host) -> None:
    draw = ward.random.randint
    for time in ward.every(ward.random.uniform(10, 30)):
        ward.ask(time, device, _NAMES, _DNS, (draw(28, 50), draw(60, 180)))
    for time in ward.every(64):
        ward.ask(time, device, _GATEWAY, _NTP, (48, 48))
    for time in ward.every(60):
        ward.add(
            ward.add(time, wire.echo(_POLLER, device, reply=False)), wire.echo(device, _POLLER, reply=True)
        )
    for time in ward.every(45):
        peer = ward.random.choice([_GATEWAY, _GATEWAY, _BROKER, _NAMES])
        ward.add(ward.add(time, wire.arp(device, peer, reply=False)), wire.arp(peer, device, reply=True))
    for time in ward.every(150):
        _Connection(ward, time, device, _RETIRED, ward.random.choice([_MQTT, _HTTPS]))
    for time in ward.every(150):
        _Connection(ward, time, device, _RECORDS, ward.random.choice([80, 515, 8080])).server(RST | ACK)


def _port_scan(ward: _Ward, start: float, seconds: float) -> None:
    targets = [*ward.random.sample(ward.devices, 3), _BROKER, _RECORDS]
    for time in ward.during(start, seconds / 2, 120, 200):
        well_known = ward.random.random() < 0.2
        port = (
            ward.random.choice([80, _HTTPS, _MQTT, _HL7, 8080])
            if well_known
            else ward.random.randint(1, 10_000)
        )
        probe = _Connection(ward, time, _SCANNER, ward.random.choice(targets), port)
        if well_known and ward.random.random() < 0.3:
            probe.server(SYN | ACK).client(RST)
        elif ward.random.random() < 0.8:
            probe.server(RST | ACK)


def _syn_flood(ward: _Ward, start: float, seconds: float) -> None:
    server, port = ward.random.choice([(_BROKER, _MQTT), (_RECORDS, _HL7), (_RECORDS, _HTTPS)])
    for time in ward.during(start, seconds / 8, 150, 250):
        forged = Host(host(f"198.51.100.{ward.random.randint(1, 254)}").ip, _GATEWAY.mac)
        attempt = _Connection(ward, time, forged, server, port)
        if ward.random.random() < 0.3:
            attempt.server(SYN | ACK)


def _arp_spoofing(ward: _Ward, start: float, seconds: float) -> None:
    for victim in ward.random.sample(ward.devices, 10):
        for time in ward.during(start, seconds, 6, 10):
            for claimed, told in ((_GATEWAY, victim), (victim, _GATEWAY)):
                ward.add(time, wire.arp(Host(claimed.ip, _SPOOFER.mac), told, reply=True))


def _slow_mqtt(ward: _Ward, start: float, seconds: float) -> None:
    """Takes the broker's connections and keeps them, as SlowITe does."""
    for time in ward.during(start, seconds / 4, 90, 150):
        _Connection(ward, time, _HOARDER, _BROKER, _MQTT).mqtt_connect()


def _mqtt_brute_force(ward: _Ward, start: float, seconds: float) -> None:
    for time in ward.during(start, seconds / 2, 90, 150):
        _Connection(ward, time, _GUESSER, _BROKER, _MQTT).mqtt_connect().close()


ATTACKS: dict[str, Callable[[_Ward, float, float], None]] = {
    "port_scan": _port_scan,
    "syn_flood": _syn_flood,
    "arp_spoofing": _arp_spoofing,
    "slow_mqtt": _slow_mqtt,
    "mqtt_brute_force": _mqtt_brute_force,
}
