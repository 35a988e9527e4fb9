"""Ahead-of-time compilation of a network and its derivatives, for any number of atoms."""
