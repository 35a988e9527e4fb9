"""Optimizers and the learning rate scheduler, independent of targets and potentials."""
