"""Speed as ratios to fair baselines in the same run, and the calibration of the verdicts."""
