"""Opens the report in headless Chromium, inside a frame whose parent plays the user."""

import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from sample_reports import HOSTILE, VICTIM, full_report, hostile_report, large_report

from isolation_suite.report.render import render
from isolation_suite.report.text import inert, pytest_command

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="no chromium on PATH")

PARENT = """<!doctype html><meta charset="utf-8">
<iframe width="{width}" height="900" srcdoc="{page}"></iframe><pre id="result"></pre>
<script>
onload = async () => {{
  const view = frames[0], page = view.document;
  const all = (selector) => [...page.querySelectorAll(selector)];
  const one = (selector) => page.querySelector(selector);
  const box = (selector) => one(selector).getBoundingClientRect().toJSON();
  const overflows = () => page.documentElement.scrollWidth > view.innerWidth;
  const play = async () => {{ {script} }};
  result.textContent = JSON.stringify(await play().catch(String));
}};
</script>"""


@pytest.fixture
def browse(tmp_path):
    def browse(report, script, width=1200, dark=False):
        page = html.escape(render(report, "html", Path("report.json")))
        parent = tmp_path / "parent.html"
        parent.write_text(PARENT.format(width=width, page=page, script=script), "utf-8")
        command = [
            CHROMIUM,
            *("--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking"),
            *("--disable-quic", "--disable-component-update", "--disable-sync"),
            *(["--no-sandbox"] if os.geteuid() == 0 else []),
            "--host-resolver-rules=MAP * ~NOTFOUND",
            f"--user-data-dir={tmp_path / 'profile'}",
            f"--blink-settings=preferredColorScheme={0 if dark else 1}",
            "--dump-dom",
            parent.as_uri(),
        ]
        env = os.environ | {"HOME": str(tmp_path)}
        ran = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, env=env)
        result = re.search(r'<pre id="result">(.+?)</pre>', ran.stdout)
        assert result, ran.stderr
        return json.loads(html.unescape(result[1]))

    return browse


def luminance(colour):
    channels = (int(value) / 255 for value in re.findall(r"\d+", colour)[:3])
    linear = (c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels)
    return sum(w * c for w, c in zip((0.2126, 0.7152, 0.0722), linear, strict=True))


@pytest.mark.parametrize("dark", [False, True])
def test_the_pictures_are_drawn_and_readable(browse, dark):
    seen = browse(
        full_report(),
        """
        all("details").forEach((details) => (details.open = true));
        const style = (selector) => view.getComputedStyle(one(selector));
        return {
          boxes: [".culprit", ".state", ".victims"].map(box),
          victims: one(".victims code").title,
          bars: all(".shrinking i").map((bar) => bar.offsetWidth),
          spans: [".lane .passed", ".lane .failed"].map(box),
          card: style(".card").backgroundColor,
          inks: [".headline", ".kind", ".muted", ".proved", ".state h3"].map((s) => style(s).color),
          text: page.body.innerText,
          overflows: overflows(),
        };""",
        dark=dark,
    )
    culprit, state, victims = seen["boxes"]
    assert culprit["right"] < state["left"] < state["right"] < victims["left"]
    assert seen["victims"] == VICTIM and not seen["overflows"]
    assert seen["bars"] == sorted(set(seen["bars"]), reverse=True) and len(seen["bars"]) == 4
    passed, failed = seen["spans"]
    assert passed["left"] < failed["left"] < failed["right"] < passed["right"]
    assert passed["bottom"] <= failed["top"]
    assert "AssertionError" in seen["text"] and "3 or more workers" in seen["text"]
    assert (luminance(seen["card"]) < 0.1) == dark
    for ink in seen["inks"]:
        darker, lighter = sorted(map(luminance, (ink, seen["card"])))
        assert (lighter + 0.05) / (darker + 0.05) >= 4.5


def test_500_findings_can_be_filtered(browse):
    seen = browse(
        large_report(500),
        """
        const shown = () => all(".finding").filter((finding) => finding.offsetHeight).length;
        const type = (text) => {
          one("input").value = text;
          one("input").dispatchEvent(new Event("input", { bubbles: true }));
          return shown();
        };
        const counts = [shown(), type("test_db.py::TEST_counts_rows"), type("000001f3"), type("")];
        one("button[data-kind=chroma-write]").click();
        return [...counts, shown(), one("output").value];""",
    )
    assert seen == [500, 56, 1, 500, 55, "55 of 500"]


def test_users_text_stays_text_and_commands_copy_on_a_phone(browse):
    subject = hostile_report()
    seen = browse(
        subject,
        """
        let copied;
        const clipboard = { writeText: async (text) => (copied = text) };
        Object.defineProperty(view.navigator, "clipboard", { value: clipboard });
        all(".copy")[1].click();
        return {
          copied,
          active: all("script, [src], [href]:not([href^='#'])").length,
          culprit: one(".headline code").textContent,
          overflows: overflows(),
        };""",
        width=380,
    )
    assert seen == {
        "copied": pytest_command(subject.findings[0].reproduce),
        "active": 1,
        "culprit": inert(HOSTILE),
        "overflows": False,
    }
