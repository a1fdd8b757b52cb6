"""Rows that nobody has labelled, and the choice of the label column."""

import numpy as np
import polars as pl
import pytest
from samples import flows, read

import fedsentry
from fedsentry import FedsentryError
from fedsentry.traffic.labels import classes_for

BACKGROUND, NORMAL, BOTNET = "flow=Background-UDP", "flow=From-Normal-V1-Host", "flow=From-Botnet-V1-TCP"


def table_of(**columns):
    """Each given value on ten rows."""
    frame = pl.DataFrame({name: np.repeat(values, 10) for name, values in columns.items()})
    return frame.with_columns(rate=pl.int_range(frame.height) * 7 % 10)


def classes_of(data, task="attack", **settings):
    classes = classes_for(read(data, **settings).labels, task, settings.get("benign", []))
    return classes.counts(), classes.benign


def test_background_rows_are_counted_and_left_out():
    table = read(table_of(Label=[BACKGROUND, NORMAL, "?", BOTNET, BACKGROUND], size=[1, 2, 3, 4, 5]))
    assert table.labels.counts() == {BOTNET: 10, NORMAL: 10}
    assert table.cells.numbers_of(["size"]).ravel().tolist() == [2] * 10 + [4] * 10
    assert table.unlabelled == {BACKGROUND: 20, "?": 10}
    assert f"30 rows are unlabelled and were left out: '{BACKGROUND}' (20), '?' (10)." in table.notes[0]


@pytest.mark.parametrize(
    ("network", "counts", "unlabelled"),
    [
        ("campus-a", {"Benign": 1402, "Malicious": 4201}, {"Background": 60}),
        ("infected", {"Benign": 9, "Malicious": 244}, {"Background": 739}),
        ("office", {"Benign": 6796}, {"Unknown": 328}),
    ],
)
def test_real_networks_lose_their_unknown_flows(data, network, counts, unlabelled):
    found = fedsentry.inspect(data / f"networks/{network}.conn.log.gz", sites=3)
    assert (found["classes"], found["unlabelled"]) == (counts, unlabelled)


def test_the_user_can_call_unknown_rows_benign_or_an_attack():
    frame = table_of(Label=[BACKGROUND, NORMAL, "Unknown", BOTNET])
    assert classes_of(frame, "binary", benign=["Background"])[0] == {"attack": 10, "benign": 20}
    assert classes_of(frame, "binary", attacks=["unknown"])[0] == {"attack": 20, "benign": 10}
    assert classes_of(frame, "binary", as_written=True)[0] == {"attack": 30, "benign": 10}
    with pytest.raises(FedsentryError, match="No row has the label 'Unkown' given in attacks"):
        read(frame, attacks=["Unkown"])
    with pytest.raises(FedsentryError, match="is given in attacks, but is benign"):
        read(frame, attacks=[NORMAL])


def test_a_table_of_one_class_is_refused_with_what_was_left_out(tmp_path):
    with pytest.raises(FedsentryError, match=r"of one class, Benign.*'Unknown' \(10\)"):
        fedsentry.train(table_of(Label=["Benign", "Unknown"]), tmp_path)


def test_a_table_with_no_label_at_all_is_refused():
    with pytest.raises(FedsentryError, match=r"No training row has a label: there is only 'TBD' \(10\)"):
        read(table_of(Label=["TBD"]))


def test_a_file_with_no_label_is_named_and_the_rest_are_read(tmp_path):
    table_of(Label=["Unknown"]).write_csv(tmp_path / "icu.csv")
    table_of(Label=["Benign", "Scan"]).write_csv(tmp_path / "normal.csv")
    table = read(tmp_path)
    assert table.labels.counts() == {"Benign": 10, "Scan": 10}
    assert f"No row has a label in {tmp_path / 'icu.csv'}." in table.notes


@pytest.mark.parametrize("empty", ["", "-", "N/A", "None", "(empty)"])
def test_where_the_finer_label_is_empty_the_coarser_one_stands_in(empty):
    frame = table_of(attack_cat=[empty, "Worms", empty, "Unknown"], Label=[0, 1, 1, 1])
    assert classes_of(frame) == ({"attack": 10, "benign": 10, "Worms": 10}, ("benign",))
    assert "20 rows have nothing in the column attack_cat, and are labelled by Label." in read(frame).notes


def test_none_is_benign_where_the_column_names_the_attack():
    assert classes_of(table_of(attack_type=["None", "DoS"])) == ({"benign": 10, "DoS": 10}, ("benign",))
    assert read(table_of(label=["None", "DoS"])).unlabelled == {"None": 10}


def test_a_dash_is_the_detailed_label_of_benign_flows(data):
    log = data / "zeek/iot23-conn.log.labeled.gz"
    for benign, name in (([], "Benign"), (["-"], "-")):
        counts, found = classes_of(log, label="detailed-label", benign=benign)
        assert (counts[name], len(counts), found) == (1923, 4, (name,))


def test_a_finer_label_is_benign_if_the_coarser_one_says_so_on_all_its_rows():
    frame = table_of(detailed_label=["Dropbox", "CC", "CC"], label=["Benign", "Malicious", "Benign"])
    assert classes_of(frame, label="detailed_label")[1] == ("Dropbox",)
    # Here 0 is only the first class in the alphabet.
    assert classes_of(table_of(attack_type=["Backdoor", "Normal"], label=[0, 1]))[1] == ("Normal",)


def test_a_usual_name_that_holds_no_labels_is_not_believed():
    frame = table_of(traffic=["in", "out", "in", "out"], label=["benign", "benign", "dos", "dos"])
    with pytest.raises(FedsentryError, match=r"may be in the column traffic \(in, out\).*or in label"):
        read(frame)
    assert read(frame, drop="traffic").labels.names == ("benign", "dos")
    with pytest.raises(FedsentryError, match=r"column traffic .* has 2,000 different labels or more"):
        read(flows(2000).with_columns(traffic=pl.int_range(2000)))


@pytest.mark.parametrize("title", ["Type of attack", "AttackType", "category_attack"])
def test_a_usual_name_is_known_in_other_words(title):
    frame = table_of(Type=["Normal", "Attack"], **{title: ["No Attack", "Smurf Attack"]})
    assert classes_of(frame) == ({"No Attack": 10, "Smurf Attack": 10}, ("No Attack",))


@pytest.mark.parametrize(
    ("columns", "likeliest"),
    [
        ({"Labelb": [0, 1], "up": [0, 1]}, "Labelb, "),
        ({"verdict": ["normal", "dos"], "ward": ["icu", "lab"]}, r"verdict \(normal, dos\), ward"),
        ({"proto": ["tcp", "udp"], "y": [0, 1]}, r"y \(0, 1\)\."),
    ],
)
def test_a_label_column_of_an_unusual_name_is_offered_and_not_guessed(tmp_path, columns, likeliest):
    for day in ("monday", "tuesday"):
        table_of(**columns).write_csv(tmp_path / f"{day}.csv")
    for data in (tmp_path, table_of(**columns)):
        with pytest.raises(FedsentryError, match=f"The likeliest columns are: {likeliest}"):
            read(data)


def test_nsl_kdd_loses_the_score_that_follows_its_label(data):
    path = data / "tables/nsl-kdd-train20.txt.gz"
    table = read(path, header=False, label="42")
    assert (set(table.left_out), table.labels.counts()["normal"]) == ({"42", "43"}, 13_449)
    with pytest.raises(FedsentryError, match=r"likeliest columns are: 42 \(normal"):
        read(path, header=False)


@pytest.mark.parametrize(
    ("columns", "left_out"),
    [
        ("1 2 3 label 5", {"5"}),
        ("a b c label level", {"level"}),
        ("a b c label d", set()),
        ("a level b c label", set()),
        ("label 2 3", set()),
        ("1 2 3 label 5 6 7", set()),
    ],
)
def test_only_a_nameless_remark_after_the_label_is_left_out(columns, left_out):
    frame = pl.DataFrame({name: [0, 1] for name in columns.split()})
    assert set(read(frame).left_out) == {"label", *left_out}
