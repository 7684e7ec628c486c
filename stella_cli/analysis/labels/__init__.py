"""From narrations to training labels: a model proposes, people review a sample, and the verdicts are merged."""
