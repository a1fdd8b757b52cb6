import numpy as np
import polars as pl
import pytest
from samples import flows, read

from fedsentry import FedsentryError
from fedsentry.traffic.labels import classes_for
from fedsentry.traffic.names import key_of, why_not_a_feature

IDENTIFIERS = (
    "Unnamed: 0,pkSeqID,Flow ID,uid,Src IP,Source IP,IPV4_SRC_ADDR,SrcAddr,saddr,srcip,id.orig_h,ip.src_host,"
    "Dst IP,daddr,DstMac,eth.src,Source Port,L4_SRC_PORT,Sport,id.orig_p,tcp.srcport,Timestamp,ts,StartTime,"
    "Stime,Ltime,FLOW_START_MILLISECONDS,frame.time,attack_cat,Attack Category,subcategory,detailed-label"
)
FEATURES = (
    "Dst Port,Dport,Flow Duration,Time_To_Live,SrcBytes,sttl,src_bytes,Protocol Type,Idle Mean,SrcLoad,dur,"
    "orig_ip_bytes,IN_BYTES,ct_src_dport_ltm,Fwd IAT Total,smean,service,state,FLOW_DURATION_MILLISECONDS"
)


def test_identifiers_and_second_labels_are_known_by_kind():
    assert [name for name in IDENTIFIERS.split(",") if not why_not_a_feature(key_of(name))] == []
    assert [name for name in FEATURES.split(",") if why_not_a_feature(key_of(name))] == []


def test_keep_and_drop_override_the_defaults():
    table = read(flows(50).with_columns(Sport=1), keep="sport", drop="BYTES")
    assert table.cells.columns == ("duration", "packets", "proto", "sport")
    with pytest.raises(FedsentryError, match="Did you mean 'Bytes'"):
        read(flows(50), drop="Byts")


def write(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        flows(10).drop("Label").write_csv(folder / name)
    return folder


def test_labels_come_from_file_names_or_a_folder_per_class(tmp_path):
    assert read(write(tmp_path / "a", "benign.csv", "scan.csv")).labels.names == ("benign", "scan")
    table = read(
        write(tmp_path / "b", "train/normal/1.csv", "train/scan/1.csv", "train/scan/2.csv", "test/scan/3.csv")
    )
    assert table.labels.counts() == {"normal": 10, "scan": 30}
    assert table.is_test.sum() == 10


def test_a_file_given_as_test_data_is_not_also_trained_on(tmp_path):
    write(tmp_path, "benign.csv", "scan.csv", "flood.csv")
    table = read(tmp_path, test=tmp_path / "scan.csv")
    assert (len(table.cells), table.is_test.sum()) == (30, 10)


def test_a_column_that_only_some_files_have_is_left_out(tmp_path):
    flows(10).write_csv(tmp_path / "a.csv")
    flows(10).with_columns(extra=1).write_csv(tmp_path / "b.csv")
    assert "a.csv" in read(tmp_path).left_out["extra"]
    with pytest.raises(FedsentryError, match="lacks extra"):
        read(tmp_path / "b.csv", test=tmp_path / "a.csv")


def test_blank_labels_are_skipped_or_benign_only_when_asked():
    frame = pl.DataFrame({"x": [1, 2, 3], "label": ["scan", None, " "]})
    assert read(frame, unlabelled="skip").labels.counts() == {"scan": 1}
    assert classes_for(read(frame, benign="").labels, "binary", [""]).counts() == {"attack": 1, "benign": 2}


@pytest.mark.parametrize(
    ("labels", "asked", "benign"),
    [
        ([0.0, 1.0], [], ("0",)),
        (["BENIGN", "DDoS"], [], ("BENIGN",)),
        (["ok", "Idle", "x"], ["OK", "idle"], ("Idle", "ok")),
        (["a", "b"], [], ()),
    ],
)
def test_benign_classes_are_recognised_or_named(labels, asked, benign):
    table = read(pl.DataFrame({"x": range(len(labels)), "label": labels}))
    assert classes_for(table.labels, "attack", asked).benign == benign


@pytest.mark.parametrize(
    "times",
    [
        ["2024-03-09T23:59:58Z", "2024-03-10T00:00:01.5Z", "2024-11-02T08:00:00Z"],
        ["9/3/2024 23:59", "10/3/2024 0:01", "25/11/2024 8:00"],
        ["3/9/2024 11:59:00 PM", "3/10/2024 12:01:00 AM", "11/25/2024 08:00:00 AM"],
        [1.7e12, 1.7e12 + 5, 1.8e12],
    ],
)
def test_times_are_read_in_common_forms(times):
    table = read(pl.DataFrame({"Timestamp": times[::-1], "x": [1, 2, 3], "label": ["a"] * 3}))
    assert table.order.times.argsort().tolist() == [2, 1, 0]
    assert 1.6e9 < table.order.times[0] < 1.9e9


def test_the_merged_ciciomt_sample_has_19_attacks_in_6_categories(data):
    table = read(data / "ciciomt2024/sample-39col.csv.gz")
    assert len(table.labels.names) == 19
    assert set(table.left_out) == {"attack_type", "number"}
    categories = {
        "Benign": 5000,
        "DDoS": 30000,
        "DoS": 20000,
        "MQTT": 21747,
        "Recon": 10054,
        "Spoofing": 5000,
    }
    assert classes_for(table.labels, "category", []).counts() == categories


def test_the_official_ciciomt_folder_keeps_its_split_and_loses_its_leaks(data):
    table = read(data / "ciciomt2024/official")
    assert (~table.is_test).sum() == 12_773 + 5_130 + 740 + 2_173
    assert set(table.left_out) == {"iat", "number", "weight"}
    assert table.labels.counts()["Recon-Ping_Sweep"] == 740 + 186


def test_the_two_ciciomt_editions_do_not_mix(data):
    with pytest.raises(FedsentryError, match=r"45-column edition.*39-column edition"):
        read([data / "ciciomt2024/official/train", data / "ciciomt2024/sample-39col.csv.gz"])


@pytest.mark.parametrize(("label", "other"), [("", "is_attack"), ("is_attack", "traffic")])
def test_trafficdata_loses_its_identifiers_and_its_other_label(data, label, other):
    table = read(data / "iomt-trafficdata/sample.csv", label=label)
    assert {"unnamed_0", "id_orig_h", "id_resp_h", "id_orig_p", other} <= set(table.left_out)
    assert classes_for(table.labels, "binary", []).counts() == {"attack": 1200, "benign": 150}


def test_mnist_images_come_with_their_labels(data):
    table = read(data / "mnist/t10k-images-idx3-ubyte.gz")
    assert table.cells.numbers.shape == (10_000, 784)
    assert table.labels.index[:5].tolist() == [7, 2, 1, 0, 4]
    assert np.ptp(table.cells.numbers) == 1


def test_a_comment_above_json_lines_is_named_and_not_taken_for_a_header(tmp_path):
    (tmp_path / "rows.jsonl").write_text("# exported today\n" + flows(30).write_ndjson())
    with pytest.raises(FedsentryError, match="line 1: it is not one JSON object"):
        read(tmp_path / "rows.jsonl")


def test_of_a_zeek_folder_the_connections_are_read_and_added_fields_are_named(tmp_path):
    ends = "ts uid id.orig_h id.orig_p id.resp_h id.resp_p proto", "1 C1 10.0.0.1 5000 10.0.0.2 53 udp"
    for name, fields, cells in (
        ("conn", "conn_state local_orig ward", "SF T 3"),
        ("dns", "query", "example.org"),
    ):
        (tmp_path / f"{name}.log").write_text(
            f"#fields {ends[0]} {fields}\n{ends[1]} {cells}\n".replace(" ", "\t")
        )
    table = read(tmp_path, label_by_name=True, benign="conn")
    assert table.sources == ("conn",)
    assert table.notes == [
        f"Passed over {tmp_path / 'dns.log'}: a log of something other than flows.",
        "Fields of Zeek's log that were left out: ward.",
    ]
