"""The commands and links of the docs."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from mmengine.config import Config
from tiny import ROOT

from mmdet_idnet.cli import run

PAGES = [ROOT / 'README.md', ROOT / 'configs/idnet/README.md', *sorted(ROOT.glob('docs/*.md'))]
# The manual in the order that a user follows it. The other pages have the same commands.
WALK = ['README.md', 'docs/own-data.md', 'docs/annotations.md', 'docs/settings.md']
WALK += ['docs/deployment.md', 'docs/speed.md']
_QUICK = dict(retrofit=['--iters', '2'], benchmark=['--images', '1', '--rounds', '1'])


def commands(page):
    blocks = re.findall(r'```bash\n(.*?)```', (ROOT / page).read_text(), re.S)
    lines = '\n'.join(blocks).replace('\\\n', ' ').splitlines()
    return [shlex.split(line, True)[1:] for line in lines if line.startswith('mmdet-idnet ')]


def test_the_manuals_commands_run_in_order(stock, scenes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cfg = Config.fromfile(stock[0])
    for split in ('val', 'test'):
        cfg[f'{split}_dataloader'].dataset.indices = 2
    cfg.dump('stock.py')
    shutil.copy(stock[1], 'stock.pth')
    shutil.copytree(scenes, 'annotations')
    Path('photos').mkdir()
    shutil.copy(scenes / 'images/val_00001.png', 'photos')
    done = []
    for name, *arguments in (command for page in WALK for command in commands(page)):
        if name == 'export':
            try:
                import mmdeploy  # noqa: F401
            except ImportError:
                continue
        needs_more = name == 'class-similarity' or any('configs/' in word for word in arguments)
        if [name, *arguments] not in done and not needs_more:
            run(name, arguments + _QUICK.get(name, []) * bool(arguments))
            done.append([name, *arguments])
    assert {'retrofit', 'compare', 'predict', 'test', 'crowd-set'} <= {name for name, *_ in done}
    assert Path('run/compare/report.html').exists() and Path('run/predict/counts.csv').exists()


@pytest.mark.parametrize('page', [*PAGES, ROOT / 'CHANGELOG.md'], ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for name, anchor in re.findall(r'\]\((?!http)([^)#]*)#?([^)]*)\)', page.read_text()):
        target = page.parent / (name or page.name)
        assert target.exists(), name
        if anchor:
            headings = re.findall(r'^#+ (.*)', target.read_text(), re.M)
            assert anchor in [re.sub(r'[^\w -]', '', h.lower()).replace(' ', '-') for h in headings]
