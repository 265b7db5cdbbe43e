"""Measures the fuzzer on published servers: the bugs that it finds, and those that it invents."""
