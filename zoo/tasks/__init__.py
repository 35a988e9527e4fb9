"""The LightningModule of a force field, its options and its DataModule."""
