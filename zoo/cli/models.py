"""`zoo models`: the pretrained models and their model cards."""

from argparse import ArgumentParser

from zoo.checkpoint.model_cards import read_model_cards


def run_command(arguments: list[str]) -> int:
    cards = read_model_cards()
    parser = ArgumentParser("zoo models", description="List the pretrained models.")
    parser.add_argument("name", nargs="?", choices=cards, help="Print this model's model card.")
    if name := parser.parse_args(arguments[1:]).name:
        print(cards[name], end="")
        return 0
    for name, card in cards.items():
        print(f"  {name:<16}{card.splitlines()[2]}")
    print("\n`zoo models NAME` shows a model's training data, test errors and limitations.")
    return 0
