import tomllib

import pytest
from projects import Project

FILES = {
    "app.py": """
        import os
        SNAPSHOT = os.environ.get("APP_SNAPSHOT", "var/snapshot.json")
        TEMPLATES = os.getenv("APP_TEMPLATE_DIR", "templates")
        DEBUG = os.environ.get("APP_DEBUG", "0")
    """,
    "var/snapshot.json": "live",
    "test_a.py": "import app\ndef test_a(): open(app.SNAPSHOT, 'w').close()\n",
}
PROPOSED = {
    "protect": ["var/snapshot.json"],
    "paths": {"APP_SNAPSHOT": {"under": "var/snapshot.json"}},
}


def test_it_proposes_a_table_and_changes_nothing(tmp_path):
    project = Project(tmp_path, FILES)
    before = project.fingerprint()
    ran = project.tool("init")
    assert (ran.status, project.fingerprint()) == (0, before)
    assert tomllib.loads(ran.output) == {"tool": {"isolation": PROPOSED}}
    assert "# [tool.isolation.paths.APP_TEMPLATE_DIR]" in ran.output
    assert "APP_DEBUG" not in ran.output


PYDANTIC = """
    from pydantic import BaseModel, Field
    from pydantic_settings import BaseSettings
    class Bridge(BaseModel):
        snapshot: str = "var/snapshot.json"
    class Settings(BaseSettings, env_prefix="app_", env_nested_delimiter="__"):
        bridge: Bridge = Bridge()
        templates: str = Field("templates", alias="TEMPLATE_DIR")
    SNAPSHOT = Settings().bridge.snapshot
"""
DECOUPLE = """
    from decouple import config
    SNAPSHOT = config("APP_BRIDGE__SNAPSHOT", default="var/snapshot.json")
    TEMPLATES = config("TEMPLATE_DIR", default="templates")
"""


@pytest.mark.parametrize("app", [PYDANTIC, DECOUPLE], ids=["pydantic", "decouple"])
def test_it_sees_what_a_settings_library_reads(tmp_path, app):
    output = Project(tmp_path, FILES | {"app.py": app}).tool("init").output
    proposed = tomllib.loads(output)["tool"]["isolation"]
    assert proposed["paths"] == {"APP_BRIDGE__SNAPSHOT": {"under": "var/snapshot.json"}}
    assert "# [tool.isolation.paths.TEMPLATE_DIR]" in output


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_write_only_adds(tmp_path, newline):
    project = Project(tmp_path, FILES)
    file = project.folder / "pyproject.toml"
    lines = [
        "# Ours.",
        "[tool.ruff]",
        "line-length = 90  # Wide.",
        "",
        "[tool.isolation]",
        "workers = 2",
    ]
    file.write_bytes("".join(line + newline for line in lines).encode())
    assert project.tool("init", "--write").status == 0
    text = file.read_bytes().decode()
    assert text.startswith(newline.join(lines))
    assert tomllib.loads(text)["tool"]["isolation"] == {"workers": 2, **PROPOSED}


@pytest.mark.slow
def test_it_proposes_a_template_for_a_url_and_the_workers_chroma_server(tmp_path):
    source = """
        import os, sqlite3, chromadb
        URL = os.getenv("DATABASE_URL", "sqlite:///var/app.db")
        HOST, PORT = os.getenv("MEMORY_HOST", "localhost"), os.getenv("MEMORY_PORT", 47617)
        CACHE = os.getenv("REDIS_HOST", "localhost"), os.getenv("REDIS_PORT", 6379)
        def test_sql(): sqlite3.connect(URL.removeprefix("sqlite:///")).execute("create table t (x)")
        def test_chroma(): chromadb.HttpClient(HOST, int(PORT)).create_collection("journal")
    """  # noqa: E501
    files = {"test_a.py": source, "var/app.db": ""}
    project = Project(tmp_path, files, plugins=["isolation_suite"])
    assert project.tool("init", "--write").status == 0
    assert tomllib.loads((project.folder / "pyproject.toml").read_text())["tool"]["isolation"] == {
        "protect": ["var/app.db"],
        "paths": {"DATABASE_URL": {"under": "var/app.db", "template": "sqlite:///{path}"}},
        "chroma": {
            "production": ["http://127.0.0.1:47617"],
            "server": {"MEMORY_HOST": "{host}", "MEMORY_PORT": "{port}"},
        },
    }
    assert project.pytest().status == 0
