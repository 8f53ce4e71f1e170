"""The HTML report, rendered in headless Chromium."""

import os
import shutil

import numpy as np
import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.wait import WebDriverWait
from support.samples import FEEDBACK, make_clip, read_summary, run_cli

import cortex

UNSAFE_NAMES = "<script>alert(1)</script> $\\x$", "=1+1"
MIXED_EXPERIMENT = f"""
data.path = "clip.npy"
input = [{{name = "pixels", shape = [32, 32]}}]
level = [
  {{name = '{UNSAFE_NAMES[0]}', model = "voting-sparsey", grid = [2, 2], votes = 1}},
  {{name = '{UNSAFE_NAMES[1]}', model = "belief", source = "pixels", grid = [4, 4]}},
]
"""
READ_CANVAS_SCRIPT = """
const canvas = document.querySelectorAll("canvas")[arguments[0]];
return [...canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data];
"""


@pytest.fixture(scope="module")
def browser():
    driver = shutil.which("chromedriver")
    if not driver:
        pytest.skip("needs chromium and chromedriver on the PATH")
    options = webdriver.ChromeOptions()
    flags = ["headless", "disable-gpu", "disable-background-networking", "disable-component-update"]
    flags += ["host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE localhost", "disable-dev-shm-usage"]
    if os.geteuid() == 0:
        flags.append("no-sandbox")
    for flag in flags:
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    with webdriver.Chrome(options, webdriver.ChromeService(driver, env=environment)) as chrome:
        yield chrome


def run_and_report(directory, experiment, *options):
    """Run on a clip with blank right columns, write the report, and return the run directory."""
    np.save(directory / "clip.npy", make_clip(90) & (np.arange(32) < 20))
    paths = "--input", directory / "clip.npy", "--out", directory / "run"
    assert run_cli("run", experiment, *paths, *options) == 0
    assert run_cli("report", directory / "run") == 0
    return directory / "run"


def test_slider_shows_input_and_activity_at_the_selected_step(browser, tmp_path):
    run = run_and_report(tmp_path, FEEDBACK)
    results = cortex.Results(run)
    browser.get((run / "report.html").as_uri())
    browser.find_element(By.ID, "time").send_keys(Keys.HOME + Keys.RIGHT * 37)
    assert browser.find_element(By.ID, "step").text == "step 37"
    input_rgba, level_rgba = (
        np.reshape(browser.execute_script(READ_CANVAS_SCRIPT, index), (-1, 4)) for index in (0, 1)
    )
    np.testing.assert_array_equal(
        input_rgba[:, 0] > 127, np.load(tmp_path / "clip.npy")[37].ravel()
    )
    is_inactive = results["L1"].codes[37, :, 0] < 0
    assert 0 < is_inactive.sum() < 16
    np.testing.assert_array_equal((level_rgba[:, :3] == 228).all(axis=1), is_inactive)
    browser.find_element(By.ID, "play").click()
    WebDriverWait(browser, 30).until(
        lambda _: browser.find_element(By.ID, "step").text != "step 37"
    )
    assert read_summary(run)["digest"] in browser.find_element(By.TAG_NAME, "dl").text
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
    assert not browser.get_log("browser")


def test_all_sections_are_rendered_and_names_are_escaped(browser, tmp_path):
    (tmp_path / "mixed.toml").write_text(MIXED_EXPERIMENT)
    browser.get((run_and_report(tmp_path, tmp_path / "mixed.toml") / "report.html").as_uri())
    titles = [element.text for element in browser.find_elements(By.TAG_NAME, "h2")]
    assert {"Learned links", "Evidence over time", "Anomalies", "Where the time went"} < set(titles)
    names = [element.text for element in browser.find_elements(By.CSS_SELECTOR, "td:first-child")]
    assert names == list(UNSAFE_NAMES)
    assert len(browser.find_elements(By.TAG_NAME, "script")) == 1
    assert browser.execute_script(
        "return [...document.images].every(image => image.naturalWidth > 0)"
    )
    assert not browser.get_log("browser")


def test_report_works_without_recordings_or_summary(tmp_path):
    run = run_and_report(tmp_path, FEEDBACK, "--set=record=[]")
    (run / "summary.json").unlink()
    assert run_cli("report", run) == 0
    assert "unfinished" in (run / "report.html").read_text()
    assert list(cortex.Results(run).figures()) == ["Levels over time"]


def test_report_rejects_a_directory_without_a_run(tmp_path, capsys):
    assert run_cli("report", tmp_path) == 1
    assert "run.json" in capsys.readouterr().err
