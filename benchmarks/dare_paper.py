"""Every experiment of the DARE paper, as tables in Markdown and figures in a folder.

python benchmarks/dare_paper.py [training filtering reinforcement penalty beyond]
                                [--runs N] [--seeds N] [--figures FOLDER]
"""

import argparse
from pathlib import Path

from paper import learning, training

EXPERIMENTS = {
    "training": training.run,
    "filtering": learning.filtering,
    "reinforcement": learning.reinforcement,
    "penalty": learning.penalty,
    "beyond": learning.beyond,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*EXPERIMENTS])
    parser.add_argument(
        "--runs", type=int, default=100, help="of dare; slower studies take a share"
    )
    parser.add_argument("--seeds", type=int, default=10, help="of each recipe in training")
    parser.add_argument("--figures", type=Path, default=Path())
    given = parser.parse_args()
    for name in given.names:
        print(f"\n## {name}\n")
        size = given.seeds if name == "training" else given.runs
        for line in EXPERIMENTS[name](size, given.figures):
            print(line, flush=True)


if __name__ == "__main__":
    main()
