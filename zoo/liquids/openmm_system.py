"""Conversion of a parameterized system to an OpenMM system, whose units are nm and kJ/mol."""

import numpy as np
import openmm
import torch
from ase import units
from ase.data import atomic_masses

from zoo.potentials.smirnoff.batch import NO_ELECTROSTATICS
from zoo.potentials.smirnoff.potential import SmirnoffPotential
from zoo.potentials.smirnoff.system import ParameterizedSystem

KJ, NM = units.kJ / units.mol, 10.0  # OpenMM's units, in eV and Å.

ParameterTables = dict[str, np.ndarray]


def _create_bonded_forces(
    potential: SmirnoffPotential, parameterized: ParameterizedSystem, tables: ParameterTables
) -> list[openmm.Force]:
    bonds, angles = openmm.HarmonicBondForce(), openmm.HarmonicAngleForce()
    torsions = openmm.PeriodicTorsionForce()
    for name, terms in potential.collate_structures([parameterized]).terms.items():
        rows = zip(terms.atoms.T.tolist(), terms.rows.tolist(), terms.factors.tolist(), strict=True)
        for atoms, row, factor in rows:
            k = tables[f"{name}.k"][row] * factor / KJ
            if name == "Bonds":
                bonds.addBond(*atoms, tables["Bonds.length"][row] / NM, k * NM**2)
            elif name == "Angles":
                angles.addAngle(*atoms, tables["Angles.angle"][row], k)
            else:
                periodicity = round(potential.force_field.periodicities[name][row])
                torsions.addTorsion(*atoms, periodicity, tables[f"{name}.phase"][row], k)
    return [bonds, angles, torsions]


def _create_nonbonded_force(
    potential: SmirnoffPotential, parameterized: ParameterizedSystem, tables: ParameterTables
) -> openmm.Force:
    force = openmm.NonbondedForce()
    charges, rows = parameterized.charges, parameterized.topology.vdw_rows
    sigmas, epsilons = tables["vdW.sigma"][rows] / NM, tables["vdW.epsilon"][rows] / KJ
    for particle in zip(charges, sigmas, epsilons, strict=True):
        force.addParticle(*particle)
    vdw = potential.force_field.nonbonded["vdW"]
    electrostatics = potential.force_field.nonbonded.get("Electrostatics", NO_ELECTROSTATICS)
    for first, second, bond_count in parameterized.topology.exception_pairs.tolist():
        force.addException(
            first,
            second,
            electrostatics.scales[bond_count - 1] * charges[first] * charges[second],
            (sigmas[first] + sigmas[second]) / 2,
            vdw.scales[bond_count - 1] * (epsilons[first] * epsilons[second]) ** 0.5,
        )
    if parameterized.cell.any():
        force.setNonbondedMethod(force.PME if charges.any() else force.CutoffPeriodic)
        force.setCutoffDistance(vdw.cutoff / NM)
        force.setUseSwitchingFunction(vdw.switch_width > 0)
        force.setSwitchingDistance((vdw.cutoff - vdw.switch_width) / NM)
        force.setUseDispersionCorrection(True)
    return force


@torch.no_grad()
def create_openmm_system(
    potential: SmirnoffPotential, parameterized: ParameterizedSystem
) -> openmm.System:
    """Return an OpenMM system whose last force is the nonbonded force.

    It has constraints if `parameterized` is rigid.
    """
    system, topology = openmm.System(), parameterized.topology
    for mass in atomic_masses[topology.numbers]:
        system.addParticle(mass)
    if parameterized.cell.any():
        system.setDefaultPeriodicBoxVectors(*parameterized.cell / NM)
    if parameterized.is_rigid:
        distances = potential.compute_constraint_lengths(topology) / NM
        for pair, distance in zip(topology.constraints.tolist(), distances, strict=True):
            system.addConstraint(*pair, distance)
    values = potential.build_tables(potential.trained_parameters, potential.device)
    tables = {name: table.cpu().numpy() for name, table in values.items()}
    for force in (
        *_create_bonded_forces(potential, parameterized, tables),
        _create_nonbonded_force(potential, parameterized, tables),
    ):
        system.addForce(force)
    return system
