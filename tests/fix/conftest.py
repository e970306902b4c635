import pytest
from projects import Project


@pytest.fixture
def explained(tmp_path):
    """Gives a project and the one finding of the last test of `order`."""

    def explain(files, *order, plugins=()):
        log = "".join(f"{test} PASSED\n" for test in order)
        project = Project(tmp_path, {**files, "order.log": log}, plugins=plugins)
        own = "--report-dir", project.reports, *["--order", "order.log"] * (len(order) > 1)
        project.ran = project.tool("explain", order[-1], *own)
        assert len(project.ran.findings) == 1, project.ran.output
        project.fix = lambda *args: project.tool("fix", project.reports / "report.json", *args)
        return project, project.ran.findings[0]

    return explain
