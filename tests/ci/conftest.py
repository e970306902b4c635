import pytest
from projects import Project

# Every file passes in the default order. Each fault is of its own kind or has its own state.
FILES = {
    ".gitignore": "__pycache__/\n.isolation/\n",
    "app.py": "settings = {'currency': 'EUR'}\nplugins = []\n",
    "test_a_prices.py": """
        import app

        def test_in_euros():
            assert app.settings["currency"] == "EUR"
    """,
    "test_b_abroad.py": """
        import app

        def test_sets_dollars():
            app.settings["currency"] = "USD"
    """,
    "test_c_region.py": """
        import os

        def test_has_no_region():
            assert "APP_REGION" not in os.environ

        def test_sets_region():
            os.environ["APP_REGION"] = "north"
    """,
}


class Repository(Project):
    def git(self, *args):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        ran = self.run("git", *identity, *args)
        assert ran.status == 0, ran.output

    def commit(self):
        self.git("add", ".")
        self.git("commit", "-m", "Change")

    def edit(self, name, old, new):
        text = (self.folder / name).read_text()
        assert old in text
        (self.folder / name).write_text(text.replace(old, new))


@pytest.fixture
def repository(tmp_path):
    """A committed project with two victims, each of its own culprit."""
    project = Repository(tmp_path, FILES)
    project.env = {k: v for k, v in project.env.items() if not k.startswith(("GIT_", "GITHUB_"))}
    project.git("init")
    project.commit()
    return project
