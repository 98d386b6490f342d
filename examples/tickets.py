"""Write the small files that the README and the first walkthrough use, from Banking77.

python examples/tickets.py FOLDER  # It holds Banking77's train.csv and test.csv.
"""

import csv
import pathlib
import random
import sys

INTENTS = (
    *("card_arrival", "card_delivery_estimate", "change_pin", "pin_blocked"),
    *("exchange_rate", "lost_or_stolen_card", "request_refund", "top_up_failed"),
)


def read(path: pathlib.Path) -> list[list[str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return [[text.strip(), label] for text, label in csv.reader(file) if label in INTENTS]


def write(name: str, rows: list[list[str]]) -> None:
    with open(name, "x", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)
    print(f"Wrote {len(rows) - 1} rows to {name}.")


if __name__ == "__main__":
    train, test = (read(pathlib.Path(sys.argv[1], f"{part}.csv")) for part in ("train", "test"))
    write("tickets.csv", [["text", "label"], *random.Random(0).sample(train, 200)])
    write("test.csv", [["text", "label"], *test])
    write("new.csv", [["text"], ["Someone took my wallet!"], ["How many euros is a pound?"]])
