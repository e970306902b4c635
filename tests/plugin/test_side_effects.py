"""Correct tests behave as they do without the plugin."""

from projects import Project, needs_kernel_guard

PLUGIN = ["isolation_suite.plugin.hooks"]


@needs_kernel_guard
def test_a_signal_does_not_interrupt_file_operations(tmp_path):
    source = """
        import os, shutil, signal, subprocess, sys, tempfile

        def test_under_a_timer():
            directory = tempfile.mkdtemp()
            signal.signal(signal.SIGALRM, lambda *_: None)
            signal.setitimer(signal.ITIMER_REAL, 0.0002, 0.0002)
            try:
                for index in range(300):
                    path = f"{directory}/{index}"
                    os.mkdir(path)
                    os.chmod(path, 0o700)
                    os.utime(path)
                    os.symlink("target", f"{path}/link")
                    os.replace(path, path + "-moved")
                    shutil.rmtree(path + "-moved")
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)
            os.rmdir(directory)

        def test_in_a_child():
            code = "import test_a; test_a.test_under_a_timer()"
            subprocess.run([sys.executable, "-c", code], check=True)
    """
    files = {"test_a.py": source, "pyproject.toml": '[tool.isolation]\nprotect = ["var"]\n'}
    ran = Project(tmp_path, files, plugins=PLUGIN).pytest()
    assert ran.status == 0 and "2 passed" in ran.output, ran.output


def test_a_cleared_environment_stays_empty_for_children(tmp_path):
    source = """
        import os, subprocess, sys
        from unittest import mock

        def test_children(capfd):
            subprocess.run(["/usr/bin/true"])
            with mock.patch.dict(os.environ, clear=True):
                subprocess.run(["/usr/bin/env"])
                subprocess.run("/usr/bin/env", shell=True)
                os.system("/usr/bin/env")
                subprocess.run([sys.executable, "-c", "import os; print(os.environ)"])
            output = capfd.readouterr().out
            assert "environ(" in output
            assert "ISOLATION_SUITE" not in output and "PYTHONPATH" not in output
    """
    ran = Project(tmp_path, {"test_a.py": source}, plugins=PLUGIN).pytest()
    assert ran.status == 0, ran.output


def test_pyfakefs_still_replaces_the_functions_that_we_wrap(tmp_path):
    source = """
        import os
        from os import mkdir, remove

        def test_in_a_fake_file_system(fs):
            fs.create_file("kept.txt")
            remove("kept.txt")
            mkdir("fake")
            assert os.path.isdir("fake") and not os.path.exists("kept.txt")
    """
    files = {"test_a.py": source, "kept.txt": ""}
    files["pyproject.toml"] = '[tool.isolation]\nprotect = ["var"]\n'
    project = Project(tmp_path, files, plugins=[*PLUGIN, "pyfakefs.pytest_plugin"])
    ran = project.pytest()
    assert ran.status == 0, ran.output
    assert (project.folder / "kept.txt").exists() and not (project.folder / "fake").exists()
