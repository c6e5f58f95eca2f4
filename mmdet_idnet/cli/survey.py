"""Say which detectors of MMDetection's zoo can be served, by the check that retrofit makes."""

import argparse
import collections

from ..benchmark.zoo_survey import survey


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('folders', nargs='*', help="of the zoo's configs, such as yolox: all")
    parser.add_argument('--device', help='such as cpu or cuda:1; by default a GPU if there is one')
    args = parser.parse_args(arguments)
    counts: collections.Counter = collections.Counter()
    for config, outcome, reason in survey(args.folders, args.device):
        counts[outcome] += 1
        print(f'{outcome:8}{config}{reason and ": "}{reason}', flush=True)
    print(', '.join(f'{counts[outcome]} {outcome}' for outcome in ('served', 'refused', 'crashed')))
