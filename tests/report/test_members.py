from console.mocks import Federation, Read, hospitals, scores

from fedsentry.report import write_report

OTHER = [[700, 41, 5], [0, 0, 0], [77, 9, 313]]


def for_members(path, sites, sharing, test=None, warnings=(), **facts):
    run = Federation(path / "run", sites, sharing=sharing, **facts)
    on_server = {"test": test} if test else {}
    run.play(**on_server).play({"secret": {"flagged": True, "loss_z": sites["secret"][0][0]}}, **on_server)
    return write_report(run.finish(warnings=list(warnings), **on_server), members=True).read_text()


def test_the_file_is_the_same_whatever_a_silent_sites_figures_are(tmp_path):
    sites = hospitals("east", "west", "secret")
    one = for_members(tmp_path / "1", sites, ["east", "west"])
    assert one == for_members(tmp_path / "2", sites | {"secret": OTHER}, ["east", "west"])
    assert one != for_members(tmp_path / "3", sites | {"east": OTHER}, ["east", "west"])
    assert "secret" not in Read(one).text
    assert "overall scores are withheld" in Read(one).text
    assert not (tmp_path / "1/run/report.html").exists()


def test_the_servers_own_scores_stay_but_not_its_counts(tmp_path):
    def on_server(name, sites, times):
        test = scores([[times * count for count in row] for row in OTHER])
        return for_members(
            tmp_path / name, sites, ["east"], test, data={"test_rows": test["rows"], "rows": 5 * test["rows"]}
        )

    sites = hospitals("east", "secret")
    one = on_server("1", sites, 1)
    assert one == on_server("2", sites | {"secret": OTHER}, 4)
    assert f"Weighted F1 {scores(OTHER)['weighted_f1']:.3f}" in Read(one).text


def test_three_silent_sites_hide_each_other_except_in_a_class_that_fewer_have(tmp_path):
    sites = hospitals("east", "north", "south") | {"secret": OTHER}
    text = Read(for_members(tmp_path, sites, ["east"])).text
    per_class = text.partition("Scores of each class")[2].partition("G-Kernel")[0]
    assert "Weighted F1 0." in text
    assert "scan –" in per_class and "flood" not in per_class


def test_caught_and_missed_are_shares_and_only_of_classes_that_three_silent_sites_have(tmp_path):
    run = Federation(tmp_path, hospitals("east", "north", "south") | {"secret": OTHER}, sharing=["east"])
    per_class = {
        "flood": {"rows": 159, "caught": 150, "missed": 9, "recall": 150 / 159},
        "scan": {"rows": 525, "caught": 420, "missed": 105, "recall": 0.8},
    }
    test = {"recall": 0.83, "false_alarm_rate": 0.01, "per_class": per_class}
    path = run.play().finish(alerting={"threshold": 0.5, "test": test})
    lead = Read(write_report(path, members=True).read_text()).text.partition("Scores by round")[0]
    assert "scan – – – 80.0%" in lead
    assert "flood" not in lead


def test_only_warnings_about_sharing_sites_stay(tmp_path):
    warnings = [
        "Late: east.",
        "Flagged: east, secret.",
        "No site has rows of scan.",
        "Slow: east and 3 more.",
    ]
    text = Read(for_members(tmp_path, hospitals("east", "secret"), ["east"], warnings=warnings)).text
    assert [each for each in warnings if each in text] == ["Late: east."]


def test_nothing_is_withheld_when_every_site_shares(tmp_path):
    text = Read(for_members(tmp_path, hospitals("east", "secret"), ["east", "secret"])).text
    assert "benign 187" in text and "left out" not in text
