"""Potentials: from structures to energies, forces and stress."""
