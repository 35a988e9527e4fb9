# A small classical force field, fitted to torsion scans, liquids and dimers together. All inputs
# are bundled. It requires the `liquids` extra, and needs no time limit.
model:
  force_field: small.offxml
  targets:
    - type: energy
      dataset: alcohol_scans.json
      weight: 1.0
      energy_type: relative
      relax: true # otherwise, bond and angle errors would bias the torsion parameters
      val_size: 0.2
    - type: thermo
      dataset: alcohol_liquids.json
      weight: 0.5
      properties: [density, hvap]
      picoseconds: 100
    - type: dimer
      dataset: s22x5_sample.json
      weight: 0.3
      val_size: 0.2
