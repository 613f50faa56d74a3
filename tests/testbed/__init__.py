"""Runs programs as an unprivileged user, on hosts that are network namespaces.

The tests in tests/programs and the benchmarks in bench/ share it. It sends nothing outside the
namespaces that it makes, and they vanish with the process that made them.
"""
