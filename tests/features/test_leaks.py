"""Second labels are left out, however the rows are dealt. Honest columns stay, however strong."""

import numpy as np
import polars as pl
import pytest
from samples import flows, read

import fedsentry
from fedsentry.deployment.own_data import read_holdings
from fedsentry.deployment.policy import SiteSettings
from fedsentry.features.fitting import fit_encoder
from fedsentry.features.leaks import looks_in, second_labels_in
from fedsentry.runs.site_state import SiteState
from fedsentry.settings import Settings
from fedsentry.traffic.cells import Cells
from fedsentry.training.site import Site

ROWS = 1500
FEATURES = {"Bytes", "Duration", "Packets", "Proto"}
KINDS = ["Normal", "DDoS", "Scan"]


def laid_out(columns):
    """Each column has a value for benign rows, for floods and for scans."""
    frame = flows(ROWS)
    kind = (frame["Label"].rank("dense") - 1).to_numpy()
    return frame.drop("Label").with_columns(pl.Series(name, each)[kind] for name, each in columns.items())


def judged(frame, **settings):
    table = read(frame, **settings)
    return second_labels_in(table.cells, table.labels.index == 0, table.labels.index)


# The label columns of well-known data sets, and the classes that they should give.
LAYOUTS = {
    "UNSW-NB15": ({"attack_cat": KINDS, "label": [0, 1, 1]}, KINDS),
    "ToN-IoT": ({"label": [0, 1, 1], "type": ["normal", "ddos", "xss"]}, ["0", "1"]),
    "Bot-IoT": ({"attack": [0, 1, 1], "category": KINDS, "subcategory": KINDS}, ["0", "1"]),
    "Edge-IIoTset": ({"Attack_label": [0, 1, 1], "Attack_type": KINDS}, KINDS),
    "WUSTL-EHMS": ({"Attack Category": KINDS, "Label": [0, 1, 1]}, KINDS),
    "ECU-IoHT": (
        {"Type": ["Normal", "Attack", "Attack"], "Type of attack": ["No Attack", "Smurf", "Nmap"]},
        ["No Attack", "Smurf", "Nmap"],
    ),
    "NF-v2": ({"Label": [0, 1, 1], "Attack": KINDS}, KINDS),
    "5G-NIDD": ({"Label": ["Benign", "Bad", "Bad"], "Attack Type": KINDS, "Attack Tool": KINDS}, KINDS),
    "NSL-KDD": ({"class": KINDS, "difficulty": [21, 21, 18]}, KINDS),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_of_several_label_columns_one_gives_the_classes_and_none_is_a_feature(layout):
    columns, classes = LAYOUTS[layout]
    found = fedsentry.inspect(laid_out(columns), sites=3)
    assert (set(found["classes"]), found["benign"]) == (set(classes), classes[:1])
    assert set(found["used"]) == FEATURES


def test_numbered_label_columns_are_offered_and_the_others_are_left_out():
    frame = laid_out({"class1": KINDS, "class2": KINDS, "class3": ["Normal", "Attack", "Attack"]})
    with pytest.raises(fedsentry.FedsentryError, match="likeliest columns are: class1, class2, class3"):
        read(frame)
    assert set(read(frame, label="class2").left_out) == {"class1", "class2", "class3"}


@pytest.mark.parametrize("deal", [{"sites": 1}, {"sites": 3}, {"sites": 20}, {"split": "dirichlet:0.01"}])
def test_what_is_left_out_does_not_depend_on_the_deal(deal):
    frame = laid_out(
        {"label": [0, 1, 1], "type": ["normal", "ddos", "xss"], "flag": [0, 1, 1], "y": [3, 1, 2]}
    )
    frame = frame.with_columns(rare=pl.int_range(ROWS) == 7, counter=pl.int_range(ROWS) // 3, same=1)
    found = fedsentry.inspect(frame.head(600), **deal)
    assert set(found["left_out"]) == {"label", "type", "flag", "y", "same", "counter"}
    assert "To learn those, pass --label 'type'." in "".join(found["warnings"])


def test_a_column_that_varies_only_in_given_test_data_is_constant():
    found = fedsentry.inspect(flows(300).with_columns(x=0), test=flows(50).with_columns(x=1), sites=1)
    assert found["left_out"]["x"] == "constant"


def test_a_column_that_small_sites_cannot_describe_is_named():
    frame = flows(ROWS).with_columns(ward=pl.format("w{}", pl.int_range(ROWS) % 20))
    assert "ward" in fedsentry.inspect(frame, sites=1)["used"]
    assert "The columns ward are left out" in fedsentry.inspect(frame, split="iid")["warnings"][0]


def test_a_protocol_a_port_or_a_size_stays_although_it_parts_the_classes():
    honest = {"Protocol": [6, 17, 1], "Dst Port": [1883, 80, 22], "syn_flag": [0, 1, 1], "sttl": [64, 9, 9]}
    found = judged(laid_out(honest | {"l4": ["tcp", "udp", "udp"], "label": [0, 1, 2]}))
    assert [name for name, verdict in found.items() if verdict] == []


def test_a_second_label_is_known_by_its_word_for_benign_despite_slips_and_many_values():
    frame = laid_out({"label": [0, 1, 1]})
    slips = pl.int_range(ROWS) % 50 == 0
    says_benign = (pl.col("label") == 0) ^ slips
    frame = frame.with_columns(
        state=pl.when(says_benign).then(pl.lit("normal")).otherwise(pl.format("v{}", pl.int_range(ROWS))),
        priority=pl.when(pl.int_range(ROWS) % 20 > 0).then(pl.lit("normal")).otherwise(pl.lit("high")),
    )
    found = judged(frame)
    assert (found["state"], found["priority"]) == (True, False)


def test_a_column_with_one_value_for_each_class_is_a_second_label_where_none_is_benign():
    table = read(laid_out({"label": ["a", "b", "c"], "y": [7, 8, 9], "up": [0, 1, 1]}))
    found = second_labels_in(table.cells, np.zeros(ROWS, bool), table.labels.index)
    assert (found["y"], found["up"]) == (True, None)


def test_a_counter_that_starts_again_and_a_coarse_clock_look_like_row_numbers():
    rows = np.arange(100_000)
    cells = Cells.of(pl.DataFrame({"a": rows % 50, "b": rows // 10, "c": rows % 3}), ["a", "b", "c"])
    assert looks_in(cells) == {"a": "row number", "b": "row number", "c": None}


@pytest.mark.parametrize("labels_by_site", [[[0, 1]], [[0], [1]]])
def test_real_sites_leave_out_the_same_second_label(tmp_path, labels_by_site):
    frame = laid_out({"label": [0, 1, 1], "type": ["normal", "ddos", "xss"]})
    summaries = []
    for labels in labels_by_site:
        frame.filter(pl.col("label").is_in(labels)).write_csv(tmp_path / "own.csv")
        holdings = read_holdings("own", SiteSettings(data=str(tmp_path / "own.csv")), Settings())
        summaries.append(Site("own", *holdings, SiteState(tmp_path)).summarise("bins"))
    assert list(fit_encoder(summaries, Settings())[1]) == ["type"]
