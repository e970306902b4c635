import dataclasses
import os
import time
from collections import ChainMap
from functools import cached_property
from pathlib import Path
from types import ModuleType, SimpleNamespace

import pytest
from pydantic import AnyUrl, BaseModel, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict

from isolation_suite.errors import UsageError
from isolation_suite.plugin.snapshots.snapshot import ConfigLeakError, ConfigSnapshot

VARIABLE = "SNAPSHOT_TEST_PATH"


def from_environment():
    return os.environ.get(VARIABLE, "default")


def public_attribute():
    class Node:
        assigned = None
        path = property(
            lambda self: self.assigned or from_environment(),
            lambda self, value: setattr(self, "assigned", value),
        )

    return Node()


def private_slot():
    class Node:
        __slots__ = ("_path",)
        path = property(
            lambda self: getattr(self, "_path", from_environment()),
            lambda self, value: setattr(self, "_path", value),
        )

    return Node()


def closure():
    assigned = None

    class Node:
        @property
        def path(self):
            return assigned or from_environment()

        @path.setter
        def path(self, value):
            nonlocal assigned
            assigned = value

    return Node()


def module_table():
    module = ModuleType("made_config")
    source = (
        "import os\n"
        "_overrides = {}\n"
        "def lookup(name): return _overrides.get(name, os.environ.get(name, 'default'))\n"
        "class Node:\n"
        f"    path = property(lambda s: lookup({VARIABLE!r}),\n"
        f"                    lambda s, v: _overrides.update({VARIABLE}=v))\n"
    )
    exec(source, vars(module))
    return module.Node()


def shadowed_descriptor():
    class Leaf:
        def __get__(self, node, kind):
            return from_environment()

    class Node:
        path = Leaf()

    return Node()


def dynamic():
    class Node:
        def __init__(self):
            vars(self)["_assigned"] = {}

        def __getattr__(self, name):
            if name != "path":
                raise AttributeError(name)
            return self._assigned.get(name) or from_environment()

        def __setattr__(self, name, value):
            self._assigned[name] = value

    return Node()


def writes_the_variable():
    class Node:
        path = property(
            lambda self: from_environment(), lambda self, v: os.environ.update({VARIABLE: v})
        )

    return Node()


@pytest.mark.parametrize("assigned", ["elsewhere", "first"])
@pytest.mark.parametrize(
    "make",
    [
        public_attribute,
        private_slot,
        closure,
        module_table,
        shadowed_descriptor,
        dynamic,
        writes_the_variable,
    ],
)
def test_leaf_follows_the_environment_again(make, assigned, monkeypatch):
    monkeypatch.setenv(VARIABLE, "first")
    config = SimpleNamespace(bridge=make())
    with ConfigSnapshot(config, "bridge.path"):
        config.bridge.path = assigned
    assert config.bridge.path == "first"
    monkeypatch.setenv(VARIABLE, "second")
    assert config.bridge.path == "second"


def test_leaf_that_was_assigned_stays_assigned(monkeypatch):
    node = public_attribute()
    node.path = "mine"
    with ConfigSnapshot(node, "path"):
        node.path = "elsewhere"
    monkeypatch.setenv(VARIABLE, "second")
    assert node.path == "mine"


@dataclasses.dataclass
class Database:
    host: str = "live"
    port: int = 1
    tags: list = dataclasses.field(default_factory=lambda: ["a"])


@dataclasses.dataclass(slots=True)
class Slotted:
    db: Database = dataclasses.field(default_factory=Database)


class DatabaseModel(BaseModel, validate_assignment=True):
    host: str = "live"
    port: int = 1
    tags: list = ["a"]


class Model(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="SNAPSHOT_TEST_", validate_assignment=True)
    db: DatabaseModel = DatabaseModel()
    url: AnyUrl = AnyUrl("http://live.invalid")
    token: SecretStr = SecretStr("live")


def as_module():
    module = ModuleType("made_settings")
    module.os, module.db = os, Database()
    return module


def as_class():
    class Config:
        class db:
            host, port, tags = "live", 1, ["a"]

    return Config


@pytest.fixture(params=[Slotted, Model, as_module, as_class])
def config(request):
    return request.param()


def test_named_leaves_are_restored(config):
    tags = config.db.tags
    with ConfigSnapshot(config, "db.host", "db.tags"):
        config.db.host = "test"
        tags.append("b")
    assert (config.db.host, config.db.tags) == ("live", ["a"])
    assert config.db.tags is tags


def test_unnamed_leaves_fail_and_are_put_back(config):
    with pytest.raises(ConfigLeakError) as raised, ConfigSnapshot(config, "db.host"):
        config.db.host, config.db.port = "test", 54321
        config.db.tags.append("b")
    lines = str(raised.value).splitlines()[1:]
    assert [line.split()[0] for line in lines] == ["db.port", "db.tags"]
    assert "54321" not in str(raised.value)
    assert (config.db.host, config.db.port, config.db.tags) == ("live", 1, ["a"])


def test_subtree_replaced_by_an_equal_one_fails(config):
    original = config.db
    with pytest.raises(ConfigLeakError) as raised, ConfigSnapshot(config, "db.host"):
        config.db.host = "test"
        config.db = DatabaseModel()
    assert [line.split(",")[0] for line in str(raised.value).splitlines()[1:]] == [
        "  the subtree db was replaced"
    ]
    assert config.db is original
    assert config.db.host == "live"


def test_pydantic_values_are_leaves_and_count_as_unset_again():
    config = Model()
    with ConfigSnapshot(config, "url", "token", "db.port"):
        config.url, config.token, config.db.port = "http://test.invalid", "test", "2"
    assert config == Model()
    assert config.model_fields_set == config.db.model_fields_set == set()


def test_mapping_keys_are_changed_added_and_removed():
    config = {"db": {"host": "live", "a.b": 1}, "gone": 1}
    with ConfigSnapshot(config, "db.host", "db.new", ("db", "a.b"), "gone"):
        config["db"].update({"host": "test", "new": 1, "a.b": 2})
        del config["gone"]
    assert config == {"db": {"host": "live", "a.b": 1}, "gone": 1}


def test_added_key_is_an_unnamed_leaf():
    config = {"db": {}}
    with pytest.raises(ConfigLeakError, match=r"db\.new changed"), ConfigSnapshot(config):
        config["db"]["new"] = 1
    assert config == {"db": {}}


def test_chain_map_falls_through_again():
    lower = {"host": "live"}
    config = ChainMap({}, lower)
    with ConfigSnapshot(config, "host"):
        config["host"] = "test"
    lower["host"] = "moved"
    assert config["host"] == "moved"


def test_flat_dict_on_an_object_is_one_leaf():
    config = SimpleNamespace(headers={"a": 1})
    with ConfigSnapshot(config, "headers"):
        config.headers["b"] = 2
        config.headers = {}
    assert config.headers == {"a": 1}


class Derived:
    def __init__(self):
        self.folder = Path("live")
        self.parent = self

    log = property(lambda self: self.folder / "log")
    now = property(lambda self: time.perf_counter_ns())
    view = property(lambda self: SimpleNamespace(folder=self.folder))
    required = property(lambda self: os.environ["SNAPSHOT_TEST_UNSET"])

    @cached_property
    def client(self):
        return object()


def test_derived_unsteady_and_cached_leaves_raise_no_alarm():
    config = Derived()
    with ConfigSnapshot(config, "folder"):
        assert "client" not in vars(config)
        config.folder = Path("test")
        client = config.client
    assert (config.log, config.client) == (Path("live/log"), client)


def test_naming_a_derived_leaf_does_not_cover_its_source():
    config = Derived()
    with pytest.raises(ConfigLeakError, match="folder changed"), ConfigSnapshot(config, "log"):
        config.folder = Path("test")
    assert config.log == Path("live/log")


def test_storage_out_of_sight_is_restored_by_assignment(tmp_path):
    file = tmp_path / "value"
    file.write_text("live")

    class Node:
        value = property(lambda self: file.read_text(), lambda self, v: file.write_text(v))
        fixed = property(lambda self: file.read_text())

    config = Node()
    with ConfigSnapshot(config, "value"):
        config.value = "test"
    assert config.value == "live"
    with (
        pytest.raises(ConfigLeakError, match="fixed could not be restored"),
        ConfigSnapshot(config, "fixed"),
    ):
        config.value = "test"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("db.hots", "Did you mean 'db.host'"),
        ("dbb.host", "Did you mean 'db.host'"),
        ("db.zzz", "The names there are: host, port, tags"),
        ("db", "is a subtree"),
        (["db.host"], "each leaf's name"),
    ],
)
def test_bad_names_are_explained(name, message):
    with pytest.raises(UsageError, match=message):
        ConfigSnapshot(Slotted(), name)


def test_unnamed_leaf_that_takes_a_named_leafs_value_still_fails():
    config = SimpleNamespace(named=True, other=False)
    with pytest.raises(ConfigLeakError, match="other changed"), ConfigSnapshot(config, "named"):
        config.other = True
    assert config.other is False


def test_leaves_behind_a_caching_proxy():
    class Proxy:
        def __init__(self):
            vars(self)["_wrapped"] = SimpleNamespace(debug=False)

        def __dir__(self):
            return dir(self._wrapped)

        def __getattr__(self, name):
            return vars(self).setdefault(name, getattr(self._wrapped, name))

        def __setattr__(self, name, value):
            vars(self).pop(name, None)
            setattr(self._wrapped, name, value)

    config = Proxy()
    with pytest.raises(ConfigLeakError, match="added changed"), ConfigSnapshot(config, "debug"):
        config.debug, config.added = True, 1
    assert vars(config._wrapped) == {"debug": False}
    assert (config.debug, hasattr(config, "added")) == (False, False)
