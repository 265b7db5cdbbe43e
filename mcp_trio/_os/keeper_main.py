"""The keeper: a Linux process that starts one server, and outlives all of its descendants.

It is a child subreaper, so every orphan in the tree becomes its child, whichever session that
has moved to. The tree is therefore gone exactly when ``waitpid`` says that no child is left.

It runs as ``python -I -S keeper_main.py FD HOST_PID``, and talks to the host on the socket FD:

    from the host   a 4-byte length and a marshalled (argv, env, cwd, kill_descendants);
                    then one byte for each signal to send to the tree
    to the host     lines of a word and a number: "failed ERRNO", or else "started PID",
                    "exited RETURNCODE" and "done SURVIVORS"

Every spawn pays for its imports, so it uses the C modules behind os, signal and ctypes.
"""

import marshal
import select
import sys
import time

TYPE_CHECKING = False
assert sys.platform == "linux" or not TYPE_CHECKING
if TYPE_CHECKING:
    import os
    import signal
else:
    import _signal as signal
    import posix as os

PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36
# Seconds from the host's death. Fixed, since the tree must be gone within one.
ORPHAN_SCHEDULE = ((0.1, signal.SIGINT), (0.2, signal.SIGTERM), (0.5, signal.SIGKILL))
RECHECK_INTERVAL = 0.02


def prctl(option: int, value: int) -> bool:
    arguments = (option, value, 0, 0, 0)
    try:
        try:
            ffi = __import__("_ctypes")
            return not ffi.call_function(ffi.dlsym(ffi.dlopen(None), "prctl"), arguments)
        except AttributeError:  # those names are private
            return not __import__("ctypes").CDLL(None).prctl(*arguments)
    except (ImportError, OSError, AttributeError):
        return False


def read_exactly(fd: int, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (chunk := os.read(fd, size - len(data))):
            os._exit(1)  # the host is gone, and nothing has been started
        data += chunk
    return data


def send_signal(pid: int, number: int) -> bool:
    """Signal a process, or a group if ``pid`` is negative. False if that is not permitted."""
    try:
        os.kill(pid, number)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return True


def spawn(argv: list[bytes], env: dict[bytes, bytes]) -> int:
    """In a session of its own, all the groups that the server makes hold only its descendants."""
    try:
        return os.posix_spawn(argv[0], argv, env, setsid=True, setsigdef=signal.valid_signals())
    except NotImplementedError:  # a Python built for an old C library, as conda's are
        return fork_and_exec(argv, env)


def fork_and_exec(argv: list[bytes], env: dict[bytes, bytes]) -> int:
    reader, writer = os.pipe2(os.O_CLOEXEC)
    if (pid := os.fork()) == 0:
        try:
            os.setsid()
            for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
                signal.signal(number, signal.SIG_DFL)
            os.execve(argv[0], argv, env)
        except OSError as error:
            os.write(writer, b"%d" % (error.errno or 0))
        finally:
            os._exit(127)
    os.close(writer)
    failure = os.read(reader, 16)  # empty once the program has replaced the fork
    os.close(reader)
    if failure:
        os.waitpid(pid, 0)
        raise OSError(int(failure), "exec failed")
    return pid


def scan_processes():  # type: ignore[no-untyped-def]  # Iterator costs an import
    """Yield (pid, parent, group, is_zombie) for every process, the youngest first."""
    try:
        if os.readlink("/proc/self") != str(os.getpid()):
            return  # this /proc numbers another namespace's processes
        names = os.listdir("/proc")
    except OSError:
        return
    for name in filter(str.isdigit, reversed(names)):
        try:
            with open(f"/proc/{name}/stat", "rb", buffering=0) as stat:  # noqa: PTH123
                fields = stat.read(1024).rpartition(b")")[2].split(None, 3)
            yield int(name), int(fields[1]), int(fields[2]), fields[0] == b"Z"
        except (OSError, IndexError):
            continue


class Keeper:
    """The state of a keeper process: its server, and what it waits on."""

    def __init__(self, control: int, host: int) -> None:
        self.control = control
        self.parent = os.getppid()
        self.server = 0
        self.server_is_running = False
        self.whole_tree = True
        self.adopts_orphans = False
        self.was_refused = False
        self.events = select.poll()
        self.events.register(control, select.POLLIN)
        os.set_inheritable(control, False)

        self.wakeup, wakeup_writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self.events.register(self.wakeup, select.POLLIN)
        signal.set_wakeup_fd(wakeup_writer, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, signal.SIGCONT):
            signal.signal(number, lambda *_: None)
        # What ends the host, such as ``pkill python``, must leave us to clear up.
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())

        # The socket alone would miss the death of a host whose fork still holds it open.
        # Without pidfds, this signal makes us look at our parent; it also ends a SIGSTOP.
        prctl(PR_SET_PDEATHSIG, signal.SIGCONT)
        try:
            self.events.register(os.pidfd_open(host), select.POLLIN)
        except ProcessLookupError:
            os._exit(1)
        except (AttributeError, OSError):
            pass

    def report(self, word: str, number: int) -> None:
        try:  # noqa: SIM105
            os.write(self.control, f"{word} {number}\n".encode())
        except OSError:
            pass  # the host is gone

    def start_server(self) -> bool:
        size = int.from_bytes(read_exactly(self.control, 4))
        argv, env, cwd, self.whole_tree = marshal.loads(read_exactly(self.control, size))
        self.adopts_orphans = self.whole_tree and prctl(PR_SET_CHILD_SUBREAPER, 1)
        try:
            if cwd is not None:
                os.chdir(cwd)
            self.server = spawn(argv, env)
        except OSError as error:
            self.report("failed", error.errno or 0)
            return False
        self.server_is_running = True
        self.report("started", self.server)
        os.chdir("/")
        null = os.open("/dev/null", os.O_RDWR)
        for fd in (0, 1, 2):
            os.dup2(null, fd)
        return True

    def reap(self) -> bool:
        """Collect the dead, and say whether any child is left."""
        for _ in range(256):  # a tree that forks fast must not keep us from the host's orders
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if pid == 0:
                return True
            if pid == self.server and self.server_is_running:
                self.server_is_running = False
                self.report("exited", os.waitstatus_to_exitcode(status))
        signal.raise_signal(signal.SIGCHLD)  # come back for the rest
        return True

    def signal_tree(self, number: int) -> bool:
        """Signal each process once. False if only those that we may not signal are left."""
        if not self.whole_tree:
            return send_signal(self.server, number)
        me, killing = os.getpid(), number == signal.SIGKILL
        children: dict[int, list[tuple[int, int, bool]]] = {}
        for pid, parent, group, is_zombie in scan_processes():  # type: ignore[no-untyped-call]
            if killing and parent == me:
                send_signal(-group, number)  # at once, before it can fork and move on
            children.setdefault(parent, []).append((pid, group, is_zombie))
        tree = children.pop(me, [])
        will_wake_us = [pid for pid, _, is_zombie in tree if is_zombie]
        for pid, _, _ in tree:  # it grows as we go
            tree += children.pop(pid, ())
        groups = {group for _, group, _ in tree}
        if self.server_is_running:
            groups.add(self.server)
        for group in groups:  # unlike a list of pids, a group cannot be escaped by forking
            send_signal(-group, number)
        if not killing:
            return True
        permitted = [send_signal(pid, number) for pid, _, is_zombie in tree if not is_zombie]
        self.was_refused = not all(permitted)
        return bool(will_wake_us) or not permitted or any(permitted)

    def wait(self, timeout: float | None) -> bytes | None:
        """Sleep until something happens. Return the host's orders, or None if it has died."""
        orders: bytes | None = b""
        for fd, _ in self.events.poll(None if timeout is None else max(timeout, 0) * 1000):
            if fd == self.wakeup:
                os.read(fd, 4096)
                continue
            try:
                received = os.read(fd, 16) if fd == self.control else b""
            except OSError:
                received = b""
            if not received:
                self.events.unregister(fd)
            orders = received if received and orders is not None else None
        return orders if os.getppid() == self.parent else None

    def keep(self) -> bool:
        """Serve until the tree is gone (true), or the rest of it is out of our reach (false)."""
        schedule: list[tuple[float, int]] = []
        orphaned = killing = False
        while self.reap():
            # Each death brings another pass, which finds whatever was forked during the last.
            if killing and not self.signal_tree(signal.SIGKILL):
                return False
            timeout = schedule[0][0] - time.monotonic() if schedule else None
            # No signal tells us of a death below a process that we may not kill.
            orders = self.wait(RECHECK_INTERVAL if self.was_refused else timeout)
            if orders is None and not orphaned:
                orphaned = True
                schedule = [(time.monotonic() + delay, number) for delay, number in ORPHAN_SCHEDULE]
            due = list(orders or b"")
            while schedule and schedule[0][0] <= time.monotonic():
                due.append(schedule.pop(0)[1])
            for number in due:
                if number == signal.SIGKILL:
                    killing = True
                else:
                    self.signal_tree(number)
        if self.whole_tree and not self.adopts_orphans:
            send_signal(-self.server, signal.SIGKILL)
        return True


if __name__ == "__main__":
    keeper = Keeper(int(sys.argv[1]), int(sys.argv[2]))
    if keeper.start_server():
        keeper.report("done", 0 if keeper.keep() else 1)
    os._exit(0)
