"""The registry of public files that can be downloaded by name."""

from pathlib import Path
from typing import NamedTuple

from zoo.errors import FileError, summarize_error
from zoo.utils.files import get_cache_directory


class Download(NamedTuple):
    url: str
    sha256: str | None


# Split 01 of rMD17: Christensen and von Lilienfeld 2020, CC0.
RMD17_URL = (
    "https://raw.githubusercontent.com/andersx/rmd17-npz/"
    "4f6bb0a186822c90d47cd98b7a27991fe0b3173b/rmd17-npz"
)
RMD17_HASHES = {
    "aspirin_test": "a3c3b61e782d01e6dd649a126004903f7873e8e7ee5034135abfdb8873be711d",
    "aspirin_train": "d460f0e43a1a9411b55cdcd9cdbeb9466ae62851ac91392516ab88e4ebc68143",
    "azobenzene_test": "e83c87fe541a95e7349684e47294821ada708a780b59c469d3792588213cfc05",
    "azobenzene_train": "7a2ce543773f6cb7a2cccecbc37fd479781e27ec2d0bb4e5f9ecff8e404e5857",
    "benzene_test": "4aad4aa2f5ae6aa78d2d9f5da7cb285c97864cfbdf054b67de12a1429b249534",
    "benzene_train": "6e69deb5dc8663c2d2461cc50e522c74742acea7b4185da348fc08585a15cdc7",
    "ethanol_test": "c3594a0f93d5992e02f9eb671392fb2e5021b3fa4f902417886966d1e4f64e1e",
    "ethanol_train": "096946747b8d9dcfa042b44f8debbd3da387dfe1586b659e3be789cc4927316a",
    "malonaldehyde_test": "147404574d4fe3204dea7eb3799426d264e36b7900012f27fd2d26a26832fdaf",
    "malonaldehyde_train": "95723385cdfd7f8446a84cdff607f14901e4c2b3949db7a965147dc5098d8ee1",
    "naphthalene_test": "80a19bca6aaa5cdf241007d6a7332e7b96a8e6ef362c1badcdb86a574ac3fe06",
    "naphthalene_train": "940f41110785fb0d3fa5feac68800cf4c68bd05fd55d563d3adacf5247d7688a",
    "paracetamol_test": "99e09ff10b54c55830c011c0959b643bede0512a89ae5b5b9a11e8abea9b3eaa",
    "paracetamol_train": "819513d42011a63773ff1baf61b06f9f0884370fbdb6539d6f11fc6cb580a0ba",
    "salicylic_test": "4a03f66c719d7684f39620b2bae6842613482a86cdd4e6f95115ae4d37f03cc0",
    "salicylic_train": "9f96d79ec7a66dec666dbba60307c083ede80ecc919e0c9513ad9accfe43b5c0",
    "toluene_test": "8a658b9bf1b7a5c1abaa03846ee6302725e02bdcd2ab720ef94da0be55625faa",
    "toluene_train": "24d0642f897a1da1fdc4dbdd0a9c2a7f6082dd88e02954b12896a45a7a5fbac7",
    "uracil_test": "ceda757f7670d97080ec3c28dfb559aeb8ca54f49e7f0da0682fa1eb5ac00907",
    "uracil_train": "e1d450430362e3bebdeea96b24501f5e56a5a8af1eb02d50cb763f48b51523cf",
}
# Open Force Field Initiative, CC BY 4.0.
OPENFF_URL = (
    "https://raw.githubusercontent.com/openforcefield/openff-forcefields/"
    "46c1741fee9567bbdd2515dbfdfc47ef44b4e1d5/openforcefields/offxml"
)
OPENFF_HASHES = {
    "openff-2.0.0": "ebb7eeff28dc513a5c5480a0f820b9a0a242053dfbda9ccc8e8db4a258bdeeda",
    "openff-2.1.0": "694df155d76d06baf7f4c9603e092798f11b6c758e08bbd86571de03350178ea",
    "openff-2.2.1": "1b24deb47970bae2d179a5b4e023d4a57c9c78614fe431f1670e3f75e0012c3a",
    "openff-2.3.0": "7a0d7195a4b717e29fe14aa2cf1bc3203e87ce4aef9cc2ef10fb5145b7edcf63",
    "tip3p": "d9f9d9fb494b4ac9459292bdffa9fb6d893603f59193a666dcc71cdc42868a85",
    "tip3p_fb": "94c96e354f2a60c19cbe197315d56ce0b9f076d213619d661404ea1a93c5e695",
    "opc3": "0fc8f9fdbbb3389cbc094a9a796acd8fa6a2d16751a8fd5c603f58c92a42f819",
    "spce": "2d239664d01d26531f317ec6813a6457ee22cc89f57be3885f250e8fbf3e9e6c",
}
UNCONSTRAINED_HASHES = {
    "2.0.0": "6db19e5a66bad60f7b4488bcb7793ed2368f1c23210dcc0cd3452df08572b30c",
    "2.1.0": "0725ff00a088b261e88133b0d87830a6b8ddc5da7f0f383dbc17dc65b41b33d8",
    "2.2.1": "124f46daf213453d33d773497c35b34f29e752a42b658223355072663ba05a47",
    "2.3.0": "65b926cf38ae4bc2f6f9cac907c3cadba154cc84988dd10ab2c3895aaf2dd995",
}
OPENFF_HASHES |= {
    f"openff_unconstrained-{version}": sha256 for version, sha256 in UNCONSTRAINED_HASHES.items()
}
DOWNLOADS = {
    **{
        f"{name}.offxml": Download(f"{OPENFF_URL}/{name}.offxml", sha256)
        for name, sha256 in OPENFF_HASHES.items()
    },
    # Chmiela et al. 2017. No hash is published.
    "md17_ethanol.npz": Download(
        "http://www.quantum-machine.org/gdml/data/npz/md17_ethanol.npz", None
    ),
    # The 20,501 guesses of Jackson Burns and Haoyang Wu, MIT. No hash is published.
    "roo_co2_full_data_augmented_expanded.csv": Download(
        "https://raw.githubusercontent.com/JacksonBurns/xtb-ts-screener/"
        "10992b8b22f717e4d56c0fe363e28025c1adcab1/src/data/roo_co2_full_data_augmented_expanded.csv",
        None,
    ),
    **{
        f"rmd17_{part}_01.npz": Download(f"{RMD17_URL}/rmd17_{part}_01.npz", sha256)
        for part, sha256 in RMD17_HASHES.items()
    },
}


def fetch_file(name: str) -> Path:
    """Return the cached path of the public file `name`, and download it on a cache miss."""
    import pooch  # Slow to import, and rarely needed.

    url, sha256 = DOWNLOADS[name]
    pooch.get_logger().setLevel("WARNING")
    try:
        directory = get_cache_directory("downloads")
        return Path(pooch.retrieve(url, sha256, fname=name, path=directory, progressbar=True))
    except (OSError, ValueError) as error:
        raise FileError(
            name,
            f"could not be downloaded from {url} ({summarize_error(error)[:200]}). "
            "Download it manually, then specify its path or set ZOO_DATA to its directory.",
        ) from error
