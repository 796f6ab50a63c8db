"""Performance measurement: the time and traffic of each phase, the calibration benchmarks, and the speed-up."""
