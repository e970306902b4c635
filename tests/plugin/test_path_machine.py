"""The storage and path rules on a fake disk, against a model that compares inodes, not names."""

import os
from contextlib import ExitStack, suppress
from pathlib import Path
from unittest import mock

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test
from pyfakefs.fake_filesystem import FakeFilesystem
from pyfakefs.fake_os import FakeOsModule

from isolation_suite.plugin import context, disk, fileevents, run, scope, storage
from isolation_suite.plugin.run import Run
from isolation_suite.plugin.settings import Settings, StoragePath

ROOT, PROJECT, PROTECTED = "/tmp/isolation-suite-1", "/tmp/app", "/tmp/app/var"
WORKER = ROOT + "/worker-1"
FIXED = [WORKER, WORKER + "0", ROOT + "0", PROTECTED, PROTECTED + "2", "/tmpfiles", "/srv/test"]
TEST_NAMES = ["test_db", "Unit-Test"]
NAMES = st.sampled_from([*TEST_NAMES, "latest", "contest", "tests", "var", "worker-1", "link"])
STORED = StoragePath("MACHINE_PATH", "state/file")


class PathRules(RuleBasedStateMachine):
    def __init__(self, judged):
        super().__init__()
        self.judged = judged
        self.os = FakeOsModule(FakeFilesystem())
        self.run = Run(ROOT, "worker-1", PROJECT, "/home")
        self.run.settings, self.run.production = Settings(Path(PROJECT)), (PROTECTED,)
        self.patches = ExitStack()
        calls = ("lstat", "stat", "access", "readlink", "mkdir")
        fakes = {name: getattr(self.os, name) for name in calls}
        scope._real_in.cache_clear()  # Each fake disk numbers its inodes anew.
        for patch in (
            mock.patch.dict(vars(disk.system), fakes),
            mock.patch.object(run, "sessions", [self.run]),
            mock.patch.object(fileevents, "_real_folders", {}),
            mock.patch.dict(os.environ),
        ):
            self.patches.enter_context(patch)
        self.bound = storage.bind(self.run, [STORED])[STORED.variable]
        assert self.os.path.isdir(WORKER + "/state")
        for folder in FIXED:
            self.os.makedirs(folder, exist_ok=True)
        self.known = [*FIXED, PROJECT, "/tmp"]
        self.links = []

    def teardown(self):
        self.patches.close()

    def pick(self, index):
        return self.known[index % len(self.known)]

    def inode(self, path):
        return self.os.stat(path).st_ino

    def ancestry(self, folder):
        """Each folder's inode and name, from this one up, as pyfakefs resolves it."""
        node, chain = self.os.filesystem.resolve(folder), []
        while node.parent_dir is not None:
            chain.append((node.st_ino, node.name))
            node = node.parent_dir()
        return chain

    @rule(parent=st.integers(0, 99), name=NAMES)
    def make_folder(self, parent, name):
        with suppress(OSError):
            self.os.mkdir(path := f"{self.pick(parent)}/{name}")
            self.known.append(path)

    @rule(parent=st.integers(0, 99), name=NAMES, target_=st.integers(0, 99))
    def make_link(self, parent, name, target_):
        with suppress(OSError):
            self.os.symlink(self.pick(target_), path := f"{self.pick(parent)}/{name}")
            self.known.append(path)
            self.links.append(path)

    @rule(index=st.integers(0, 99))
    def remove_link(self, index):
        if self.links and self.os.path.islink(path := self.links[index % len(self.links)]):
            fileevents._removal("remove", of_folder=False)(path)
            self.os.remove(path)

    @rule(index=st.integers(0, 99), up=st.booleans())
    def judge(self, index, up):
        folder = self.pick(index)
        if not self.os.path.isdir(folder):
            return
        chain = self.ancestry(folder)[up:]
        inodes = [inode for inode, _ in chain]
        path = folder + "/.." * up + "/file"
        production = self.inode(PROTECTED) in inodes
        if self.inode(PROJECT) in inodes:
            inside = chain[: inodes.index(self.inode(PROJECT))]
            disposable = any(name in TEST_NAMES for _, name in inside)
        else:
            disposable = self.inode("/tmp") in inodes
        assert context.is_production(path) == production
        assert context.is_disposable(path) == (disposable and not production)
        (event,) = fileevents._open(path, "w", os.O_WRONLY | os.O_CREAT)
        assert event.path == "/".join(["", *(name for _, name in reversed(chain)), "file"])
        os.environ[STORED.variable] = path
        check = scope.ScopeCheck(self.run, [STORED])
        assert len(list(check.breaches())) == (self.inode(WORKER) not in inodes)
        assert not list(check.breaches())
        self.judged.append(path)

    @invariant()
    def the_newest_name_is_judged(self):
        """Hypothesis leaves rules out of some examples, depending on which modules are imported."""
        self.judge(-1, up=False)


def test_path_rules_agree_with_the_disk():
    judged = []
    options = settings(
        max_examples=30,
        stateful_step_count=60,
        deadline=None,
        derandomize=True,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: PathRules(judged), settings=options)
    assert len(judged) > 500
