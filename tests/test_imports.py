"""What importing the package costs a program that is only a client."""

import subprocess
import sys

PROGRAM = """
import sys, mcp_trio
heavy = ("mcp_trio._server", "mcp_trio._http", "httpx", "httptools", "trio_websocket")
assert not [name for name in sys.modules if name.startswith(heavy)]
assert set(mcp_trio.__all__) <= set(dir(mcp_trio))
from mcp_trio import *
assert Server is mcp_trio.Server and "mcp_trio._server" in sys.modules
"""


def test_the_server_is_imported_only_once_it_is_named():
    subprocess.run([sys.executable, "-c", PROGRAM], check=True)
