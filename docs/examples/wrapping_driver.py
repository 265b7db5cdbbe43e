"""A fuzzer's driver that runs another, with ``mcp-trio proxy`` before each server's command.

Usage: wrapping_driver.py [PROXY_OPTION...] -- DRIVER_COMMAND...
"""

import json
import subprocess
import sys

split = sys.argv.index("--")
proxy = [sys.executable, "-m", "mcp_trio", "proxy", *sys.argv[1 : split + 1]]

with subprocess.Popen(sys.argv[split + 1 :], stdin=subprocess.PIPE, text=True) as driver:
    for line in sys.stdin:
        if "command" in (order := json.loads(line)):
            order["command"] = proxy + order["command"]
        print(json.dumps(order), file=driver.stdin, flush=True)
