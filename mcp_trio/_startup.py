"""Sets up the imports of the ``mcp-trio`` command: Ctrl-C is quiet, and no garbage is collected.

Python imports the whole package before it runs any code of the command, so the package imports
this module first. In any other program it does nothing.
"""

import gc
import os
import signal
import sys


def _is_the_command() -> bool:
    if not sys.argv or len(sys.argv) > len(sys.orig_argv):
        return False
    program = sys.orig_argv[-len(sys.argv)]
    if sys.argv[0] == "-m":  # Python fills in the path only once it has imported the package.
        return program in ("mcp_trio", "-mmcp_trio")
    return os.path.basename(program).lower() in ("mcp-trio", "mcp-trio.exe")  # noqa: PTH119


def _exit(*_: object) -> None:
    # Nothing is open yet. An exception would be printed, or lost in a callback of the importer.
    os._exit(130)


def finish() -> None:
    """Make Ctrl-C a `KeyboardInterrupt` again, since from now on there is work to undo."""
    if _IS_THE_COMMAND and not gc.isenabled():
        # What the imports made lives for good. No collection need search it, not even at exit.
        gc.freeze()
        gc.enable()
    if signal.getsignal(signal.SIGINT) is _exit:
        signal.signal(signal.SIGINT, signal.default_int_handler)


if _IS_THE_COMMAND := _is_the_command():
    gc.disable()
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _exit)
