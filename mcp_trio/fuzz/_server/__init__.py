"""Fuzzes a server: the fuzzer plays its clients."""
