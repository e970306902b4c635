"""Adds `isolation_suite.pth` to the wheel, which `pyproject.toml` cannot express."""

import ast
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

HOOK = Path(__file__).parent / "isolation_suite/plugin/startup/hook.py"


class BuildWithHook(build_py):
    def run(self):
        super().run()
        folder = Path(self.build_lib)
        if self.editable_mode:  # Only its data folder says where such a wheel is put together.
            folder = Path(self.get_finalized_command("install").install_data).parents[1]
        module = ast.parse(HOOK.read_text(encoding="utf-8"))
        del module.body[0]  # The docstring.
        # `site` runs the lines of such a file that begin with "import".
        line = f"import sys; exec({ast.unparse(module)!r}, {{'__name__': 'isolation_suite_pth'}})\n"
        (folder / "isolation_suite.pth").write_text(line, encoding="ascii")


setup(cmdclass={"build_py": BuildWithHook})
