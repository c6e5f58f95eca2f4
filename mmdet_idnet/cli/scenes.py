"""Write the demo's generated scenes, with masks, as a COCO data set."""

import argparse
from pathlib import Path

from ..datasets.scenes import SPLITS, write_scenes
from ..errors import InputError


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('out', type=Path, help='a new or empty folder')
    out = parser.parse_args(arguments).out
    if out.exists() and any(out.iterdir()):
        raise InputError(f'{out} is not empty: choose another folder')
    for seed, (split, count) in enumerate(SPLITS.items()):
        print(f'Wrote {write_scenes(out, split, count, seed, masks=True)}, with {count:,} images')
