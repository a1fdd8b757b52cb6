import os
import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
from console.mocks import FORMULA, MARKUP, Federation, alert, append, console_on, hospitals
from playwright.sync_api import expect, sync_playwright
from samples import COMMAND, flows

import fedsentry
from fedsentry.report import write_report
from fedsentry.runs.folder import RunFolder

pytestmark = pytest.mark.slow
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "These tests need chromium on PATH."
    flags = [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--disable-gpu",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture
def page(browser):
    """No test may leave an error in the browser's console, open a dialogue, or ask another host."""
    page = browser.new_page(viewport={"width": 1366, "height": 900})
    page.set_default_timeout(60_000)
    page.troubles, addresses = [], []
    page.on("console", lambda each: each.type in ("error", "warning") and page.troubles.append(each.text))
    page.on("pageerror", lambda error: page.troubles.append(str(error)))
    page.on("dialog", lambda dialog: (page.troubles.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: addresses.append(request.url))
    yield page
    troubles = list(page.troubles)
    page.close()
    assert troubles == []
    assert len({each.split("/")[2] for each in addresses if "//" in each[:8]}) == 1


def all_drawn(page):
    expect(page.locator(".chart canvas").first).to_be_attached()
    expect(page.locator(".chart:not(:has(canvas))")).to_have_count(0)


def downloaded(page, control):
    with page.expect_download() as download:
        control.press("Enter")
    return Path(download.value.path())


def test_watch_a_faulty_run_stop_it_and_use_its_model(page, table_file, tmp_path):
    options = "--sites 8 --split iid --rounds 100000 --epochs 1 --fault flip:1 --fault nan:1 --threads 1"
    command = [*COMMAND, "train", table_file, "--out", tmp_path / "live", *options.split()]
    with console_on(tmp_path) as console:
        page.goto(console.link)
        expect(page.get_by_text("No runs yet")).to_be_visible()
        assert "token" not in page.url
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as training:
            try:
                page.get_by_role("link", name="live").click()
                all_drawn(page)
                page.evaluate("window.neverReloaded = true")
                expect(page.locator("#round")).not_to_have_text(page.locator("#round").text_content())
                rows = page.locator("#g-kernel tbody tr")
                flipped, broken = (rows.filter(has_text=name) for name in ("site-1", "site-2"))
                expect(flipped.locator(".badge")).to_have_text(re.compile("flagged|rejected"))
                expect(flipped).to_contain_text("fitted its rows unusually badly")
                expect(broken.locator(".badge")).to_have_text("rejected")

                page.get_by_role("button", name="Stop run").press("Enter")
                expect(page.locator("#state")).to_have_text("stopped")
                assert training.wait(60) == 0
            finally:
                training.kill()
        sites = RunFolder(tmp_path / "live").summary()["sites"]
        marked = (
            rows.filter(has=page.locator(".badge.warn, .badge.bad")).get_by_role("link").all_text_contents()
        )
        assert sorted(marked) == [name for name, site in sites.items() if site["n0"] > 0.5] != list(sites)
        model = downloaded(page, page.get_by_role("link", name="Download model"))
        assert page.evaluate("window.neverReloaded")
        page.locator("#g-kernel").get_by_role("link", name="site-1").press("Enter")
        expect(page.get_by_role("heading", name="Against the accepted band")).to_be_visible()
        page.goto("about:blank")
    unseen = flows(seed=1)
    assert (fedsentry.load(model).predict(unseen)["prediction"] == unseen["Label"]).mean() > 0.85


def test_a_report_opens_offline_and_its_names_stay_text(page, tmp_path):
    run = Federation(tmp_path, hospitals(MARKUP, FORMULA, "{a}", "--ink"), (MARKUP, FORMULA, "{b|c}"))
    page.context.set_offline(True)
    page.goto(write_report(run.play().play().finish()).as_uri())
    all_drawn(page)
    for title in ("F1 of each class by round", "Confusion matrix", "Scores by round at each site"):
        figure = page.locator("figure", has_text=title)
        figure.get_by_role("group").press("ArrowRight")
        expect(figure.locator(".chart")).to_contain_text(MARKUP)
        svg = ElementTree.parse(downloaded(page, figure.get_by_role("button", name="SVG"))).getroot()
        assert {title, MARKUP, FORMULA} <= {*svg.itertext()}
        assert not [each for each in svg.iter() if each.tag.endswith("script")]
    png = downloaded(page, figure.get_by_role("button", name="PNG")).read_bytes()
    assert png.startswith(b"\x89PNG") and int.from_bytes(png[16:20]) == 2160
    assert page.locator("main script").count() == 0


def test_on_a_phone_nothing_spills_and_tab_reaches_every_control(page, tmp_path):
    Federation(tmp_path / ("long-name" * 9), hospitals(*(f"hospital-{n}" for n in range(9)))).play().finish()
    (tmp_path / "alerts.json").write_text(alert(1, "long-class" * 9, 0.9))
    page.set_viewport_size({"width": 360, "height": 740})
    with console_on(tmp_path) as console:
        for path in ("/", "/alerts", f"/run?run={'long-name' * 9}"):
            page.goto(f"{console.origin}{path}{'&' if '?' in path else '?'}token={console.token}")
            if "run=" in path:
                all_drawn(page)
            assert page.evaluate("document.documentElement.scrollWidth") == 360
            page.evaluate("addEventListener('focusin', (event) => { event.target.reached = true })")
            controls = page.locator("a, button, select, input:not([type=hidden]), .scroll")
            for _ in range(controls.count()):
                page.keyboard.press("Tab")
            assert (
                controls.evaluate_all("all => all.filter(each => !each.reached).map(each => each.outerHTML)")
                == []
            )
        page.goto("about:blank")


def test_what_was_typed_and_ticked_outlives_an_update(page, tmp_path):
    runs = [
        Federation(tmp_path / name, hospitals("east")).play() for name in (MARKUP.replace("/", ""), "b", "c")
    ]
    file = tmp_path / "alerts.jsonl"
    file.write_text(alert(1, "scan", 0.9) + alert(2, "flood", 0.8))
    with console_on(tmp_path) as console:
        page.goto(console.link)
        for n in (0, 2):
            page.get_by_role("checkbox").nth(n).check()
        with runs[1].folder.locked():
            expect(page.locator("tbody th").first).to_have_text("b")
        page.get_by_role("button", name="side by side").click()
        expect(page.locator("#answer tbody th")).to_have_text([runs[0].folder.path.name, "c"])
        all_drawn(page)

        page.get_by_role("link", name="Alerts").click()
        page.get_by_label("Search").press_sequentially("sca")
        expect(page.locator("tbody th")).to_have_text(["scan"])
        append(file, alert(3, f"scan {MARKUP}", 0.7) + alert(4, "flood", 0.6))
        expect(page.locator("tbody th")).to_have_text([f"scan {MARKUP}", "scan"])
        expect(page.get_by_label("Search")).to_be_focused()
        page.get_by_role("link", name="Score").press("Enter")
        expect(page.locator("tbody th")).to_have_text(["scan", f"scan {MARKUP}"])
        page.get_by_label("Class").select_option("scan")
        expect(page.locator("tbody th")).to_have_text(["scan"])
        page.goto("about:blank")


def test_a_page_outlives_a_crashed_run_and_a_restarted_console(page, tmp_path):
    run, warning = Federation(tmp_path / "run", hospitals("east", "west")).play(), page.get_by_role("alert")
    environment = os.environ | {"FEDSENTRY_CONSOLE_TOKEN": "the-same-at-each-start"}
    with console_on(tmp_path, env=environment) as console:
        with run.folder.locked():
            page.goto(f"{console.origin}/run?run=run&token={console.token}")
            expect(page.locator("#state")).to_have_text("running")
            append(run.folder.path / "events.jsonl", '{"event":"round","round":2,"te')
        expect(page.locator("#state")).to_have_text("interrupted")
        expect(page.locator("#round")).to_have_text("Round 1 of 10")
    expect(warning).to_contain_text("does not answer")
    with run.folder.locked():
        run.play().finish()
    with console_on(tmp_path, console.port, env=environment):
        expect(page.locator("#round")).to_have_text("Round 2 of 10")
        expect(warning).to_be_empty()
    with console_on(tmp_path, console.port) as console:
        expect(warning).to_contain_text("Open the new link")
        page.goto(console.link)
        expect(page.locator("tbody .badge")).to_have_text("finished")
        page.goto("about:blank")
    # The browser itself logs each request that found no console.
    page.troubles[:] = [each for each in page.troubles if not each.startswith("Failed to load resource")]
