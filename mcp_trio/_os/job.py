"""A Windows Job Object: the kernel's own record of a process tree."""

import ctypes
import sys
from ctypes import wintypes
from typing import TYPE_CHECKING, Any

assert sys.platform == "win32" or not TYPE_CHECKING

_BASIC_ACCOUNTING_INFORMATION = 1
_EXTENDED_LIMIT_INFORMATION = 9
_KILL_ON_JOB_CLOSE = 0x2000
_PROCESS_TERMINATE_SET_QUOTA_AND_RESUME = 0x0001 | 0x0100 | 0x0800

_kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel32.CreateJobObjectW.restype = wintypes.HANDLE
_kernel32.OpenProcess.restype = wintypes.HANDLE
_ntdll = ctypes.WinDLL("ntdll")


class _BasicLimits(ctypes.Structure):
    """The structure ``JOBOBJECT_BASIC_LIMIT_INFORMATION``."""

    _fields_ = (
        ("time_limits", ctypes.c_int64 * 2),
        ("flags", wintypes.DWORD),
        ("working_set_limits", ctypes.c_size_t * 2),
        ("active_process_limit", wintypes.DWORD),
        ("affinity", ctypes.c_size_t),
        ("priority_and_scheduling_classes", wintypes.DWORD * 2),
    )


class _ExtendedLimits(ctypes.Structure):
    """The structure ``JOBOBJECT_EXTENDED_LIMIT_INFORMATION``."""

    _fields_ = (
        ("basic", _BasicLimits),
        ("io_counters", ctypes.c_uint64 * 6),
        ("memory_limits_and_peaks", ctypes.c_size_t * 4),
    )


class _Accounting(ctypes.Structure):
    """The structure ``JOBOBJECT_BASIC_ACCOUNTING_INFORMATION``."""

    _fields_ = (
        ("times", ctypes.c_int64 * 4),
        ("page_faults", wintypes.DWORD),
        ("total_processes", wintypes.DWORD),
        ("active_processes", wintypes.DWORD),
        ("terminated_processes", wintypes.DWORD),
    )


def _checked(result: Any) -> Any:
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())
    return result


class Job:
    """A Job Object whose processes die when its handle closes, as it does if our process dies."""

    def __init__(self) -> None:
        self._handle = wintypes.HANDLE(_checked(_kernel32.CreateJobObjectW(None, None)))
        limits = _ExtendedLimits(_BasicLimits(flags=_KILL_ON_JOB_CLOSE))
        try:
            _checked(
                _kernel32.SetInformationJobObject(
                    self._handle,
                    _EXTENDED_LIMIT_INFORMATION,
                    ctypes.byref(limits),
                    ctypes.sizeof(limits),
                )
            )
        except OSError:
            self.close()
            raise

    def resume(self, pid: int, *, adopt: bool) -> None:
        """Let a process that was created suspended run: inside the job, if ``adopt``."""
        access = _PROCESS_TERMINATE_SET_QUOTA_AND_RESUME
        process = wintypes.HANDLE(_checked(_kernel32.OpenProcess(access, False, pid)))
        try:
            if adopt:
                _checked(_kernel32.AssignProcessToJobObject(self._handle, process))
            if status := _ntdll.NtResumeProcess(process):
                raise ctypes.WinError(_ntdll.RtlNtStatusToDosError(status))
        finally:
            _kernel32.CloseHandle(process)

    def is_empty(self) -> bool:
        counts = _Accounting()
        _checked(
            _kernel32.QueryInformationJobObject(
                self._handle,
                _BASIC_ACCOUNTING_INFORMATION,
                ctypes.byref(counts),
                ctypes.sizeof(counts),
                None,
            )
        )
        return not counts.active_processes

    def terminate(self) -> None:
        _kernel32.TerminateJobObject(self._handle, 1)

    def close(self) -> None:
        _kernel32.CloseHandle(self._handle)
