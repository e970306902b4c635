"""Removes a folder of ours, whatever modes a test has left in it."""

import os
import shutil
import stat


def remove_tree(root: str | os.PathLike[str]) -> None:
    try:
        shutil.rmtree(root)
    except OSError:
        if os.path.islink(root):
            raise
        os.chmod(root, stat.S_IRWXU)
        for parent, folders, _ in os.walk(root):
            for folder in (os.path.join(parent, name) for name in folders):
                if not os.path.islink(folder):
                    os.chmod(folder, stat.S_IRWXU)
        shutil.rmtree(root)
