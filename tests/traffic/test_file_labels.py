"""The names of files and folders as labels."""

import polars as pl
import pytest
from samples import flows, read

import fedsentry
from fedsentry import FedsentryError


def written(folder, names, **columns):
    for name in names.split():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        flows(10).drop("Label").with_columns(**columns).write_csv(folder / f"{name}.csv")
    return folder


def files_by_label(folder, **settings):
    return {name: rows // 10 for name, rows in read(folder, **settings).labels.counts().items()}


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (
            "Bell/benign_traffic Bell/mirai/scan Bell/mirai/udp Cam/benign_traffic Cam/mirai/scan",
            {"benign_traffic": 2, "scan": 2, "udp": 1},
        ),
        ("benign/bell/a benign/cam/a scan/bell/a attacks/dos/b", {"benign": 2, "scan": 1, "dos": 1}),
        ("benign/2023-02-21/conn scan/2023-02-22/conn", {"benign": 1, "scan": 1}),
        ("2023-02-21/normal 2023-02-21/scan 2023-02-22/scan", {"normal": 1, "scan": 2}),
        ("benign scan/1 scan/2", {"benign": 1, "scan": 2}),
        ("benign.2023-02-21 scan-1 scan-2 scan_00003_20230221120000 scan(4)", {"benign": 1, "scan": 4}),
        ("1.benign 2023-02-21T10:00:00Z_scan scan-10.0.0.5 scan_2023 scan_train", {"benign": 1, "scan": 4}),
        ("benign scan1 scan2 http2 c2", {"benign": 1, "scan": 2, "http2": 1, "c2": 1}),
        ("benign CVE-2021-44228 ms17-010", {"benign": 1, "CVE-2021-44228": 1, "ms17-010": 1}),
        ("benign scan background unknown-2", {"benign": 1, "scan": 1}),
    ],
)
def test_the_classes_stand_where_the_benign_name_does(tmp_path, names, expected):
    assert files_by_label(written(tmp_path, names)) == expected


@pytest.mark.parametrize(
    "name",
    [
        *("2023-02-21/conn.00:00:00-01:00:00", "21.02.2023", "Tuesday", "feb_21", "1677000000", "part-00001"),
        *("10.0.0.5", "sensor-2", "eth0", "icu.example.org", "02:00:5e:0a:0b:0c", "fe80::1", "capture_3"),
        "2023-02-21-" * 20 + "log",
    ],
)
def test_dates_hosts_and_rotated_files_are_no_classes_even_beside_a_benign_one(tmp_path, name):
    with pytest.raises(FedsentryError, match=r"look like dates, hosts or rotated files.*--label-by-name"):
        read(written(tmp_path, f"benign scan {name}"))


def test_names_with_no_benign_one_are_labels_only_when_asked(tmp_path):
    written(tmp_path, "idle-1 idle-2 scan")
    with pytest.raises(FedsentryError, match=r"none of the names \(idle, scan\) says that a file is benign"):
        read(tmp_path)
    for asked in ({"label_by_name": True}, {"benign": "Idle"}):
        assert files_by_label(tmp_path, **asked) == {"idle": 2, "scan": 1}
    assert set(files_by_label(tmp_path, label_by_name=True, as_written=True)) == {"idle-1", "idle-2", "scan"}


def test_days_are_classes_if_the_user_insists(tmp_path):
    written(tmp_path, "monday tuesday")
    assert files_by_label(tmp_path, benign="monday") == {"monday": 1, "tuesday": 1}
    assert "As asked, monday, tuesday are classes" in read(tmp_path, label_by_name=True).notes[0]


def test_folders_of_classes_with_no_benign_one_give_the_labels_when_asked(tmp_path):
    assert files_by_label(written(tmp_path, "dos/a dos/b scan/a"), label_by_name=True) == {
        "dos": 2,
        "scan": 1,
    }


def test_dated_files_in_a_benign_folder_are_benign(tmp_path):
    assert files_by_label(written(tmp_path / "benign", "2023-02-21 2023-02-22")) == {"benign": 2}


@pytest.mark.parametrize("placeholder", ["NeedManualLabel", "", "changeme"])
def test_names_stand_in_for_a_label_column_that_is_wholly_a_placeholder(tmp_path, placeholder):
    table = read(written(tmp_path, "benign scan", Label=pl.lit(placeholder)))
    assert table.labels.counts() == {"benign": 10, "scan": 10}
    assert (table.by_name, table.left_out) == (True, {"label": "the label"})
    assert "The column Label holds no label" in table.notes[0]


def test_a_placeholder_gives_way_to_other_names_only_when_asked(tmp_path):
    written(tmp_path, "dos scan", Label=pl.lit("NeedManualLabel"))
    with pytest.raises(FedsentryError, match=r"only 'NeedManualLabel' \(20\)"):
        read(tmp_path)
    assert files_by_label(tmp_path, label_by_name=True) == {"dos": 1, "scan": 1}


def test_a_column_that_calls_every_file_benign_stands_until_it_is_dropped(tmp_path):
    written(tmp_path, "benign scan", Label=pl.lit("BENIGN"))
    assert files_by_label(tmp_path) == {"BENIGN": 2}
    assert files_by_label(tmp_path, drop="Label") == {"benign": 1, "scan": 1}


def test_names_are_not_preferred_to_a_column_that_may_be_the_label(tmp_path):
    written(tmp_path / "a", "benign scan", Labelb=pl.lit(0))
    written(tmp_path / "b", "normal", verdict=pl.lit("normal"))
    written(tmp_path / "b", "attack", verdict=pl.Series(["normal", "dos"] * 5))
    for folder, column in (("a", "Labelb"), ("b", "verdict")):
        with pytest.raises(FedsentryError, match=f"names of the files, or else in the column {column}"):
            read(tmp_path / folder)
    assert len(files_by_label(written(tmp_path / "c", "benign scan", flow_label=pl.lit(0)))) == 2


def test_data_sets_that_are_labelled_by_their_names_need_no_option(data):
    assert len(read(data / "ciciomt2024/official/train").labels.names) == 4
    assert read(data / "captures/labelled").labels.names[:2] == ("benign_mqttset", "bruteforce_mqttset")


def zeek_logs(folder, *names):
    lines = "#fields ts uid id.orig_h id.orig_p id.resp_h id.resp_p proto conn_state\n"
    lines += "1 C1 10.0.0.1 5000 10.0.0.2 53 udp SF\n"
    for name in names:
        (folder / name).mkdir(parents=True)
        (folder / name / "conn.log").write_text(lines.replace(" ", "\t"))
    return folder


def test_a_flow_table_gets_names_as_labels_by_the_same_rule(tmp_path):
    out = tmp_path / "flows.csv"
    fedsentry.write_flows(zeek_logs(tmp_path / "a", "benign", "scan-1"), out)
    assert pl.read_csv(out)["label"].to_list() == ["benign", "scan"]
    dated = zeek_logs(tmp_path / "b", "2023-02-21", "2023-02-22")
    _, tally = fedsentry.write_flows(dated, out)
    assert "label" not in pl.read_csv(out).columns
    assert "were not written as labels: names such as 2023-02-21" in tally.notes()[0]
    fedsentry.write_flows(dated, out, label_by_name=True)
    assert pl.read_csv(out)["label"].to_list() == ["2023-02-21", "2023-02-22"]


def test_a_rule_that_matches_no_flow_is_named(tmp_path):
    logs, rules = zeek_logs(tmp_path / "logs", "a"), tmp_path / "typo.toml"
    typo = '[[rule]]\nlabel = "scan"\nsource = "10.99.0.1"\n'
    rules.write_text(typo)
    named = r"'scan' in rule 1 of .* matches no flow"
    with pytest.raises(FedsentryError, match=f"row 1 has no label.*{named}"):
        read(logs, rules=str(rules))
    rules.write_text('default = "benign"\n' + typo)
    with pytest.raises(FedsentryError, match=f"of one class.*{named}"):
        fedsentry.train(logs, tmp_path / "run", rules=rules)
    _, tally = fedsentry.write_flows(logs, tmp_path / "flows.csv", rules=rules)
    assert tally.notes() == read(logs, rules=str(rules)).notes
    assert "matches no flow" in tally.notes()[0]
