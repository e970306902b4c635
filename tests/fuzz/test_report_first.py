"""A pair is shown and stored as soon as it is known, and its state follows."""

from projects import Project

from isolation_suite.report.store import read_report

# Only runs that restore state, such as the proof, keep the victim waiting for the gate file.
SUITE = """
    import gc, os, time
    import app

    def is_proving():
        return any(
            type(each).__name__ == "PutBack" and each.names for each in gc.get_objects()
        )

    def test_victim():
        while is_proving() and not os.path.exists("gate"):
            time.sleep(0.1)
        assert not app.debug

    def test_culprit():
        app.debug = True
"""


def test_a_pair_is_stored_while_its_proof_runs_and_is_proved_by_the_next_search(tmp_path):
    project = Project(tmp_path, {"app.py": "debug = False", "test_a.py": SUITE})
    with project.fuzzing_until("not known yet", "--timeout", 200) as process:
        (early,) = read_report(project.reports / "report.json").findings
    assert (early.culprits, early.is_proof_pending) == (("test_a.py::test_culprit",), True)
    assert process.returncode == 1

    project.write({"gate": ""})
    finding = project.fuzz().only("victim")
    assert (finding["is_proof_pending"], finding["state"][0]["name"]) == (False, "app.debug")
