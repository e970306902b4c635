"""A Chroma server that ends with its owner. Run as a module, with `PORT TOKEN keep|remove`.

It works in the current folder. Its standard input is a pipe whose other end the owner holds, so it
learns of any death, SIGKILL included.
"""

from __future__ import annotations

import json
import os
import shutil
import sys
import threading

from isolation_suite.plugin.chroma import STORE_FOLDER, internals


def main(port: str, token: str, afterwards: str) -> None:
    threading.Thread(target=_outlive_nobody, args=(afterwards == "remove",), daemon=True).start()
    config = {
        "listen_address": "127.0.0.1",
        "port": int(port),
        "persist_path": STORE_FOLDER,
        "allow_reset": True,
    }
    with open("server.yaml", "w", encoding="ascii") as file:
        json.dump(config, file)
    # Only a server on this very folder can know this tenant.
    internals.serve(STORE_FOLDER, "server.yaml", token)


def _outlive_nobody(remove: bool) -> None:
    folder = os.getcwd()
    os.read(0, 1)
    if remove:
        os.chdir(os.path.dirname(folder))
        shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
