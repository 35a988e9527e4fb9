"""The registry of networks. Configs and checkpoints store its keys, never class paths."""

from zoo.potentials.heron import Heron
from zoo.potentials.mpnn import TutorialMPNN
from zoo.potentials.network import Network

NETWORKS: dict[str, type[Network]] = {"heron": Heron, "mpnn": TutorialMPNN}
