"""Set-ups that the benchmarks and the tests share."""
