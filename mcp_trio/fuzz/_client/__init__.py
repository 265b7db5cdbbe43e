"""Fuzzes a client: the fuzzer plays its server, and steers it through a driver."""
