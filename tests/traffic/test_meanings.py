import polars as pl
import pytest

from fedsentry.traffic.labels import benign_among, is_attack
from fedsentry.traffic.meanings import says_benign, says_nothing

BENIGN = (
    "BENIGN|Normal Traffic|normal.|BenignTraffic|benign_traffic|Benign2|0_normal|MQTT-benign|legitimate|"
    "No Attack|NoAttack|non-attack|not malicious|Not an attack|Non-Malicious traffic|clean|harmless|"
    "attack-free|no threat detected|flow=From-Normal-V1-Host|flow=To-Normal-V42-UDP|From_benign-To_benign-DNS"
)
UNLABELLED = (
    "Background|background traffic|flow=Background-UDP-Established|flow=To-Background-CVUT-Proxy|Unknown|"
    "UNKNOWN_TRAFFIC|unlabeled|Unlabelled|not labelled|No Label|NeedManualLabel|needs review|to be labeled|"
    "N/A|#N/A|?|-|--|(empty)|TBD|todo|pending|null|NaN|None|unclassified|Uncategorized|undefined|"
)
ATTACKS = (
    "abnormal|not normal|non-benign|normalized_flood|cleanup|clean_data|Backdoor|Unknown attack|"
    "unknown_malware|Null scan|Background-Scan|background exfiltration|NAT traversal|Nmap|Attack|"
    "flow=From-Botnet-V1-TCP|From_benign-To_malicious|benign and attack|scan_normal|攻击"
)


@pytest.mark.parametrize(
    ("labels", "meaning"), [(BENIGN, (True, False)), (UNLABELLED, (False, True)), (ATTACKS, (False, False))]
)
def test_a_label_says_benign_or_nothing_or_names_an_attack(labels, meaning):
    assert [each for each in labels.split("|") if (says_benign(each), says_nothing(each)) != meaning] == []


@pytest.mark.parametrize(
    ("names", "asked", "benign"),
    [
        (["Benign", "Idle", "DDoS"], ["idle"], {"Benign", "Idle"}),
        (["normal", "normal_dos"], ["normal"], {"normal"}),
        (["0", "1"], ["1"], {"1"}),
        (["N", "Y"], [], {"N"}),
        (["0"], [], {"0"}),
        (["0", "1", "2"], [], set()),
    ],
)
def test_benign_labels_that_are_asked_for_add_to_those_that_say_so(names, asked, benign):
    assert benign_among(names, asked) == benign


@pytest.mark.parametrize(
    ("written", "benign", "expected"),
    [
        (["idle", "Normal", "DDoS", "?", " ", None], ["Idle"], [False, False, True, None, None, None]),
        (["flow=Background-UDP", "Unknown"], ["Background"], [False, None]),
        ([0.0, 1.0, float("nan")], ["benign"], [False, True, None]),
        ([0, 3], ["3"], [True, False]),
        ([True, False], ["benign"], [True, False]),
        ([None], ["benign"], [None]),
    ],
)
def test_each_row_is_an_attack_or_benign_or_unlabelled(written, benign, expected):
    assert is_attack(pl.Series(written), benign).to_list() == expected
