"""The model cards of the pretrained models."""

from zoo.utils.files import list_shipped_files


def read_model_cards() -> dict[str, str]:
    """Return the Markdown model card of each pretrained model, by model name."""
    return {
        name: path.with_suffix(".md").read_text(encoding="utf-8")
        for name, path in list_shipped_files("checkpoints", ".ckpt").items()
    }
