"""Write the table of class similarities for LDDP and LDPP, from WordNet."""

import argparse
import json
from pathlib import Path

from ..errors import InputError
from ..workflows.wordnet import similarity_table


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        'classes', nargs='+', metavar='NAME[=SENSE]', help='in label order: car mouse=mouse.n.04'
    )
    parser.add_argument('--out', type=Path, required=True, help='a new .json file')
    args = parser.parse_args(arguments)
    if args.out.exists():
        raise InputError(f'{args.out} exists already: remove it, or choose another name')
    text = similarity_table(args.classes)
    args.out.parent.mkdir(parents=True, exist_ok=True)
    args.out.write_text(text, encoding='utf-8')
    table = json.loads(text)
    for name, sense in zip(table['classes'], table['senses']):
        print(f'{name} = {sense}')
    print(f'Wrote {args.out}. Check that each sense is the one you mean.')
