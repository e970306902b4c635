"""Runs the reusable workflow's own scripts, with folders in place of GitHub's storage."""

import json
import os
import re
import shutil
import sys
from fnmatch import fnmatch
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / ".github/workflows"
WORKFLOWS = {path.name: yaml.safe_load(path.read_bytes()) for path in FOLDER.glob("*.yml")}
JOBS = WORKFLOWS["isolation.yml"]["jobs"]
INPUTS = WORKFLOWS["isolation.yml"][True]["workflow_call"]["inputs"]  # YAML reads `on` as true.
BIN = Path(sys.executable).parent
MORE_FAULTS = {
    "pyproject.toml": '[tool.isolation]\nprotect = ["var"]\n',
    "var/live.txt": "live",
    "test_d_plugins.py": """
        import app

        def test_registers():
            app.plugins.append("pdf")

        def test_is_registered():
            assert app.plugins
    """,
    "test_e_files.py": """
        from pathlib import Path

        def test_exports():
            Path("export").mkdir()

        def test_overwrites():
            Path("var/live.txt").write_text("test")
    """,
    "test_f_hidden.py": """
        import app

        def test_turns_on_debug():
            app.debug = True

        def test_resets():
            app.debug = False

        def test_is_quiet():
            assert not getattr(app, "debug", False)

        def test_resets_again():
            app.debug = False
    """,
}


class Hub:
    """What GitHub does around the scripts. Every job starts with no report folder."""

    def __init__(self, repository):
        self.repository = repository
        self.reports = repository.folder / ".isolation"
        self.cache, self.runs = {}, 0

    def start(self, **inputs):
        self.runs += 1
        self.artifacts, self.log, self.summary = {}, "", ""
        given = {name: spec.get("default") for name, spec in INPUTS.items()} | inputs
        self.values = {f"inputs.{name}": value for name, value in given.items()}
        self.values |= {"github.run_id": 20_000_000_000 + self.runs, "github.run_attempt": 1}
        assert self.job("plan") == 0, self.log
        return json.loads(self.values["steps.plan.outputs.shards"])

    def workflow(self, **inputs):
        for shard in self.start(**inputs):
            assert self.job("search", shard) == 0, self.log
        return self.job("merge")

    def job(self, name, shard=None):
        shutil.rmtree(self.reports, ignore_errors=True)
        self.values["matrix.shard"] = shard
        for step in JOBS[name]["steps"]:
            if (
                step.get("name", "").startswith("Install")
                or self.expand(step.get("if", True)) == "False"
            ):
                continue
            if "uses" in step:
                self.act(step["uses"].split("@")[0], step["with"])
            elif status := self.script(step):
                return status
        return 0

    def expand(self, text):
        def term(name):
            return not self.values[name[1:]] if name[0] == "!" else self.values[name]

        def value(match):
            options = [term(name) for name in match[1].split(" || ")]
            return str(next(filter(None, options), options[-1]))

        return re.sub(r"\$\{\{ (.+?) \}\}", value, str(text))

    def script(self, step):
        output, summary = (self.repository.home.with_name(name) for name in ("output", "summary"))
        output.write_text("")
        summary.write_text("")
        env = {name: self.expand(value) for name, value in step.get("env", {}).items()} | {
            "ISOLATION": str(BIN / "isolation-suite"),
            "PATH": f"{BIN}:{os.environ['PATH']}",
            "GITHUB_OUTPUT": str(output),
            "GITHUB_STEP_SUMMARY": str(summary),
        }
        ran = self.repository.run("bash", "-eo", "pipefail", "-c", step["run"], env=env)
        self.log += ran.output
        self.summary += summary.read_text()
        for name, value in (line.split("=", 1) for line in output.read_text().splitlines()):
            self.values[f"steps.{step['id']}.outputs.{name}"] = value
        return ran.status

    def act(self, action, options):
        def option(name):
            return self.expand(options[name])

        folder = self.repository.folder
        match action.removeprefix("actions/"):
            case "upload-artifact":
                assert options["include-hidden-files"]
                paths = [p for pattern in option("path").split() for p in folder.glob(pattern)]
                self.artifacts[option("name")] = {p.name: p.read_bytes() for p in paths}
            case "download-artifact":
                for name, files in self.artifacts.items():
                    if fnmatch(name, option("pattern")):
                        for file, data in files.items():
                            self.put(f"{option('path')}/{file}", data)
            case "cache/save":
                if (path := folder / option("path")).exists():
                    self.cache[option("key"), option("path")] = path.read_bytes()
            case "cache/restore":
                for (key, path), data in self.cache.items():
                    if key.startswith(option("restore-keys")) and path == option("path"):
                        self.put(path, data)
            case other:
                assert other in ("checkout", "setup-python")

    def put(self, name, data):
        path = self.repository.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)

    @property
    def report(self):
        return json.loads(self.artifacts["isolation-report"]["report.json"])


def causes(findings):
    return sorted((f["kind"], f["culprits"], sorted(f["affected"]), f["id"]) for f in findings)


@pytest.mark.slow
def test_three_shards_find_what_one_search_finds(repository):
    repository.write(MORE_FAULTS)
    whole = repository.fuzz()
    kinds = ["brittle", "protected-write", "second-run", "victim", "victim", "victim"]
    assert sorted(finding["kind"] for finding in whole.findings) == kinds, whole.output

    hub = Hub(repository)
    assert hub.workflow(args="--rounds\n0\n") == 1, hub.log
    assert causes(hub.report["findings"]) == causes(whole.findings)
    assert hub.report["seed"] == hub.values["github.run_id"]
    page = hub.artifacts["isolation-report"]["report.html"].decode()
    assert all(f["id"] in hub.summary and f["id"] in page for f in whole.findings)
    assert "::error file=test_b_abroad.py,line=4," in hub.log
    patch = hub.artifacts["isolation-report"]["fix.patch"].decode()
    line = 'monkeypatch.setitem(app.settings, "currency", "USD")'
    assert line in patch and line in hub.summary

    runs = hub.report["coverage"]["runs"]
    assert hub.workflow(args="--rounds\n0\n") == 1, hub.log
    assert causes(hub.report["findings"]) == causes(whole.findings)
    assert hub.report["coverage"]["runs"] < runs / 4, "the joined history went unused"

    del hub.artifacts["isolation-shard-2"]
    assert hub.job("merge") == 2
    assert "no report for shard 2/3" in hub.log


@pytest.mark.slow
def test_the_next_night_starts_from_the_saved_counterexamples(repository):
    hub = Hub(repository)
    assert hub.workflow(shards=1, args="--rounds=0") == 1, hub.log
    first = hub.report
    assert hub.workflow(shards=1, args="--rounds=0\r\n\r\n--no-guide\r\n") == 1, hub.log
    assert causes(hub.report["findings"]) == causes(first["findings"])
    assert hub.report["seed"] != first["seed"]

    hub.start(shards=1, args="--\n--no-such-option")
    assert hub.job("search", 1) == 2
    assert hub.artifacts == {}, "last night's report must not stand in for a search that failed"
    assert hub.job("merge") == 2


@pytest.mark.slow
def test_a_pull_request_fails_only_for_its_own_tests(repository):
    hub = Hub(repository)
    assert hub.workflow(shards=1, since="HEAD") == 0, hub.log
    repository.edit("test_c_region.py", "north", "south")
    repository.commit()
    assert hub.workflow(shards=1, since="HEAD~1", args="--rounds=0") == 1, hub.log
    assert [f["culprits"] for f in hub.report["findings"]] == [
        ["test_c_region.py::test_sets_region"]
    ]
    assert hub.cache == {}


@pytest.mark.parametrize("name", sorted(WORKFLOWS))
def test_workflows_only_read_and_put_no_expression_in_a_script(name):
    assert WORKFLOWS[name]["permissions"] == {"contents": "read"}
    for job in WORKFLOWS[name]["jobs"].values():
        assert not job.get("permissions")
        assert not any("${{" in step.get("run", "") for step in job.get("steps", ()))


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not on PATH")
def test_actionlint_passes_the_workflows_and_the_documented_callers(repository):
    examples = re.findall(r"```yaml\n(.+?)```", (ROOT / "docs/ci.md").read_text(), re.DOTALL)
    assert len(examples) == 2
    copy = shutil.copytree(FOLDER, repository.folder / ".github/workflows")
    for number, example in enumerate(examples):
        # actionlint checks the inputs only of a workflow in the same repository.
        local = re.sub(r"uses: OWNER/isolation-suite/(\S+)@main", r"uses: ./\1", example)
        (copy / f"documented-{number}.yml").write_text(local)
    ran = repository.run("actionlint")
    assert ran.status == 0, ran.output
