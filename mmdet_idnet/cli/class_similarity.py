"""Write the table of class similarities for LDDP and LDPP, from WordNet."""

import argparse
import json
from pathlib import Path

from ..files import write_text
from ..workflows.wordnet import similarity_table


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        'classes', nargs='+', metavar='NAME[=SENSE]', help='in label order: car mouse=mouse.n.04'
    )
    parser.add_argument('--out', type=Path, required=True, help='the .json file to write')
    parser.add_argument(
        '--overwrite', action='store_true', help='replace a file with other content'
    )
    args = parser.parse_args(arguments)
    text = similarity_table(args.classes)
    write_text(args.out, text, args.overwrite)
    table = json.loads(text)
    for name, sense in zip(table['classes'], table['senses']):
        print(f'{name} = {sense}')
    print(f'Wrote {args.out}. Check that each sense is the one you mean.')
