import ipaddress

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedsentry.errors import FedsentryError
from fedsentry.flows import read_rules
from fedsentry.flows.synthetic import ATTACKS, write_ward

FLOWS = pl.DataFrame(
    [(10.0, "10.0.0.1", 5_000, "10.0.1.1", 80, "tcp"), (20.0, "fe80::1", 53, "fe80::2", 6_000, "udp")],
    schema=["ts", "id.orig_h", "id.orig_p", "id.resp_h", "id.resp_p", "proto"],
    orient="row",
)
RULE = "[[rule]]\nlabel = 'x'\n"


@pytest.fixture
def rules(tmp_path):
    def rules(text):
        (tmp_path / "rules.toml").write_text(text)
        return read_rules(tmp_path / "rules.toml")

    return rules


@pytest.mark.parametrize(
    ("condition", "labels"),
    [
        ("address = '10.0.1.0/24'", ["x", None]),
        ("source = '10.0.1.0/24'", [None, None]),
        ("target = ['10.0.1.1', 'FE80::/10']", ["x", "x"]),
        ("port = 53", [None, "x"]),
        ("target_port = '1-1024'", ["x", None]),
        ("proto = 'UDP'\nsource_port = 5000", [None, None]),
        ("start = 1970-01-01T01:00:10+01:00\nend = 20", ["x", None]),
    ],
)
def test_a_rule_labels_the_flows_that_meet_all_its_conditions(rules, condition, labels):
    assert rules(RULE + condition).label(FLOWS).to_list() == labels


def test_the_first_matching_rule_wins_and_the_default_takes_the_rest(rules):
    text = f"default = 'benign'\n{RULE}port = 80\n[[rule]]\nlabel = 'y'\nproto = 'tcp'"
    assert rules(text).label(FLOWS).to_list() == ["x", "benign"]
    assert rules("default = 'benign'").label(FLOWS).to_list() == ["benign", "benign"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("default =", "is not TOML"),
        ("", "labels nothing"),
        ("[rule]\nlabel = 'x'", r"\[\[rule\]\]"),
        ("[[rule]]\nport = 1", "no label in rule 1"),
        (RULE, "no condition"),
        (RULE + "adress = '10.0.0.1'", "Did you mean 'address'"),
        (RULE + "address = '10.0.0.256'", "Give an IP address"),
        (RULE + "port = 70000", "Give a port"),
        (RULE + "start = 2024-05-01T12:00:00", "with its zone"),
        (RULE + "start = 2\nend = 1", "start is not before end"),
        (RULE + "start = nan", "Give a time"),
        (RULE + "end = 1700000000000", "seconds since 1970"),
        (RULE + "port = [80, [81]]", "Give a port"),
        ("default = 3", "Give a label"),
        ("rule = [1]", "not a list of tables"),
        pytest.param("default = " + "[" * 5_000 + "]" * 5_000, "nested too deeply", id="deep"),
        pytest.param("default = " + "{a.a.a = " * 20 + "1" + "}" * 20, "nested too deeply", id="deep tables"),
        pytest.param("a" + ".a" * 400_000 + " = 1", "nested too deeply", id="long key"),
        pytest.param("default = 0x" + "f" * 9_000, "over 64 bits", id="long number"),
        pytest.param("#" * (2**22 + 1), "over 4 MiB", id="huge"),
        (RULE + "source_mac = '02:00:00:00:00:01'", "need orig_l2_addr"),
    ],
)
def test_a_mistake_in_the_rules_is_named(rules, text, message):
    with pytest.raises(FedsentryError, match=message):
        rules(text).label(FLOWS)


@pytest.mark.parametrize("attacks", [[], ["port_scan", "arp_spoofing"], list(ATTACKS)])
def test_a_wards_rules_find_exactly_its_attacks(read, rules, tmp_path, attacks):
    text = write_ward(tmp_path / "ward.pcap", seed=1, attacks=attacks, minutes=3)
    flows, tally = read((tmp_path / "ward.pcap").read_bytes(), active_timeout=10)
    assert set(rules(text).label(flows)) == {"benign", *attacks}
    assert tally.notes() == []


def test_no_threshold_on_one_feature_separates_a_wards_attacks(read, rules, tmp_path):
    text = write_ward(tmp_path / "ward.pcap", seed=2, attacks=list(ATTACKS), minutes=5)
    flows, _ = read((tmp_path / "ward.pcap").read_bytes(), active_timeout=10)
    attack = rules(text).label(flows) != "benign"
    for column in flows.select(pl.selectors.numeric()):
        low, high = column.filter(~attack).min(), column.filter(~attack).max()
        assert column.filter(attack).is_between(low, high).mean() > 0.05, column.name


def test_a_ward_depends_on_its_seed_alone(tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        write_ward(tmp_path / name, seed=seed, attacks=["syn_flood"], minutes=1)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes() != (tmp_path / "c").read_bytes()


def test_a_rule_that_matches_no_flow_or_is_shadowed_is_named(rules):
    conditions = ["port = 80", "source = '10.99.0.1'", "proto = 'tcp'", "proto = 'udp'"]
    labeller = rules("".join(f"{RULE}{condition}\n" for condition in conditions))
    labeller.label(FLOWS[:1])
    labeller.label(FLOWS[1:])
    typo, shadowed = labeller.unmatched()
    assert "'x' in rule 2 of" in typo
    assert "matches no flow" in typo
    assert "'x' in rule 3 of" in shadowed
    assert "earlier rules take all its flows" in shadowed


@given(st.lists(st.tuples(st.integers(0, 15), st.integers(0, 3)), min_size=1, max_size=4))
def test_a_list_matches_what_any_of_its_values_does(rules, ranges):
    hosts = [*(f"0.0.0.{n}" for n in range(24)), "::1", "unknown", None]
    flows = pl.DataFrame({"id.orig_h": hosts, "id.orig_p": [*range(len(hosts) - 1), None]})
    networks = [f"0.0.0.{start}/{32 - size}" for start, size in ranges]
    inside = {str(host) for network in networks for host in ipaddress.ip_network(network, strict=False)}
    assert rules(f"{RULE}source = {networks}").label(flows).is_not_null().to_list() == [
        host in inside for host in hosts
    ]
    ports = {port for start, size in ranges for port in range(start, start + size + 1)}
    labels = rules(f"{RULE}source_port = {[f'{start}-{start + size}' for start, size in ranges]}").label(
        flows
    )
    assert labels.is_not_null().to_list() == [port in ports for port in flows["id.orig_p"]]
