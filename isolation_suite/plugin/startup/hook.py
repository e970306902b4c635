"""The build turns this file into `isolation_suite.pth`, which every interpreter runs at start.

So it imports nothing of ours until a pytest run is its parent, or the program imports chromadb.
"""

import os
import sys


class IsolationSuiteFinder:
    @staticmethod
    def find_spec(name, path=None, target=None):  # type: ignore[no-untyped-def]
        if name != "chromadb":
            return None
        from isolation_suite.plugin.arming import find_chroma

        return find_chroma(path)


sys.meta_path.insert(0, IsolationSuiteFinder)
if os.environ.get("ISOLATION_SUITE_RUN"):
    from isolation_suite.plugin.arming import arm_child

    arm_child()
