import os
import subprocess
import sys

from service.config import ROOT


def test_daemon_writes_its_own_collection(isolated_chroma_path):
    own_store = {
        "SERVICE_CHROMA": str(isolated_chroma_path),
        "SERVICE_CHROMA_URL": "",
        "SERVICE_OVERLAY": os.devnull,
    }
    output = subprocess.check_output(
        [sys.executable, "-m", "service.daemon"],
        cwd=ROOT,
        env=os.environ | own_store,
        input="the cache is warm\n",
        text=True,
    )
    assert output == "memories: the cache is warm\n"
