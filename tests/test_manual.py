"""The manual: samples run, links and anchors resolve, and every experiment key is documented."""

import os
import re
import subprocess
import sys
import tomllib
from collections import Counter
from dataclasses import fields
from pathlib import Path

import pytest
from support.samples import ROOT, read_summary

from cortex import Input, Level, Record, Subscription
from cortex.encoders.edges import Edges
from cortex.experiment.config import Experiment, Settings
from cortex.experiment.data_sources.images import ImageData

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *ROOT.glob("examples/README.md")]
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
RELATIVE_LINK = re.compile(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)")

for_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def read_prose(page):
    """Return the text of `page` without its fenced code blocks."""
    return CODE_BLOCK.sub("", page.read_text())


def list_anchors(page):
    """Return the anchors that GitHub generates for the headings of `page`."""
    anchors = []
    slug_counts = Counter()
    for heading in re.findall(r"^#+ +(.*?) *$", read_prose(page), re.MULTILINE):
        slug = re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")
        anchors.append(f"{slug}-{slug_counts[slug]}" if slug_counts[slug] else slug)
        slug_counts[slug] += 1
    return anchors


def find_broken_links(page):
    broken_links = []
    for path, anchor in RELATIVE_LINK.findall(read_prose(page)):
        target = page.parent / path if path else page
        if not target.exists():
            broken_links.append(path)
        elif anchor and anchor not in list_anchors(target):
            broken_links.append(f"{path}#{anchor}")
    return broken_links


@pytest.mark.usefixtures("ray_instance")
@for_each_page
def test_samples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for language, code in CODE_BLOCK.findall(page.read_text()):
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
        elif language == "toml":
            table = tomllib.loads(code)
            if "input" in table and "level" in table:
                Experiment.from_table(table, Path(), None)


@for_each_page
def test_links_resolve(page):
    assert find_broken_links(page) == []


def test_link_check_detects_missing_files_and_anchors(tmp_path):
    (tmp_path / "target.md").write_text("# `[[input]]` keys\n## Use\n## Use\n```sh\n# code\n```\n")
    (tmp_path / "page.md").write_text(
        "# Top\n[a](#top) [b](target.md#input-keys) [c](target.md#use-1)\n"
        "[d](missing.md) [e](target.md#code) [f](#use)\n"
    )
    assert find_broken_links(tmp_path / "page.md") == ["missing.md", "target.md#code", "#use"]


def test_every_experiment_key_is_documented():
    text = (ROOT / "docs/experiments.md").read_text()
    tables = Settings, Input, Level, Subscription, Record, ImageData, Edges
    keys = [field.name for table in tables for field in fields(table)]
    assert [key for key in keys if f"`{key}`" not in text] == []


def test_the_commands_of_the_tutorials_run(tmp_path):
    for name in ("examples", "clusters"):
        (tmp_path / name).symlink_to(ROOT / name)
    script = "".join(
        code for _, code in CODE_BLOCK.findall((ROOT / "docs/tutorials.md").read_text())
    )
    search_path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": search_path}
    subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=environment, check=True)
    assert read_summary(tmp_path / "runs/video")["nodes"] == 2
    for path in ("video/report.html", "toys/episodes.csv", "bench/bench.png"):
        assert (tmp_path / "runs" / path).stat().st_size
