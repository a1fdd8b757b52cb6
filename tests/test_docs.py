"""The manual's examples run as written. A `text` block is one that needs a network or a download."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# The first page makes the files that the others use.
PAGES = ("data", "training", "algorithms", "experiments", "detection", "flows", "privacy", "python")


@pytest.mark.slow
def test_the_examples_run(tmp_path):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for page in PAGES:
        blocks = re.findall(
            r"^```(sh|python)\n(.*?)^```", (ROOT / f"docs/{page}.md").read_text(), re.S | re.M
        )
        assert blocks, page
        for language, code in blocks:
            command = ["bash", "-euo", "pipefail", "-c"] if language == "sh" else [sys.executable, "-c"]
            done = subprocess.run(
                [*command, code], cwd=tmp_path, env=environment, capture_output=True, text=True
            )
            assert done.returncode == 0, f"{page}.md:\n{code}\n{done.stderr}"


def test_every_link_leads_to_a_file_and_a_heading():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for path, heading in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            if heading:
                titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
                assert heading in [
                    re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in titles
                ], page.name
