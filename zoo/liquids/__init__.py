"""Simulation of liquids and their vapors, and estimation of thermodynamic properties."""
