"""The commands and links of the docs."""

import importlib.util
import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from mmengine.config import Config
from tiny import ROOT, as_paper, tiny_config

from mmdet_idnet.cli import run
from mmdet_idnet.cli import scenes as scenes_command
from mmdet_idnet.datasets.scenes import CLASSES

PAGES = [ROOT / 'README.md', ROOT / 'configs/idnet/README.md', *sorted(ROOT.glob('docs/*.md'))]
# The manual in the order that a user follows it.
WALK = ['README.md', 'docs/own-data.md', 'docs/annotations.md', 'docs/settings.md']
WALK += ['docs/deployment.md', 'docs/speed.md']
QUIET = {'retrofit', 'compare', 'predict', 'export'}
# What runs elsewhere: in .ci/run, test_tools.py and test_distributed.py, or only with a network
# or a cluster.
ELSEWHERE = ('make ', 'pip install ', 'tools/', 'srun ', 'mmdet-idnet class-similarity ')


def lines_of(page):
    blocks = re.findall(r'```bash\n(.*?)```', (ROOT / page).read_text(), re.S)
    lines = '\n'.join(blocks).replace('\\\n', ' ').splitlines()
    return [line for line in lines if line and not line.startswith(ELSEWHERE)]


def commands(*pages):
    """Each once, as the words after `mmdet-idnet`."""
    words = [shlex.split(line, True) for page in pages for line in lines_of(page)]
    assert all(first == 'mmdet-idnet' for first, *_ in words)
    return list(dict.fromkeys(tuple(command[1:]) for command in words))


def shortened(name, *arguments):
    quick = dict(retrofit=['--iters', '2'], benchmark=['--rounds', '1'])
    one_image = ['--images', '1'] * (name == 'benchmark' and bool(arguments))
    return name, [*arguments, *quick.get(name, []), *one_image]


@pytest.fixture
def clone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path('configs').symlink_to(ROOT / 'configs')


def test_the_manuals_commands_run_in_order_and_print_little(clone, stock, scenes, capfd):
    cfg = Config.fromfile(stock[0])
    for split in ('val', 'test'):
        cfg[f'{split}_dataloader'].dataset.indices = 2
    cfg.dump('stock.py')
    shutil.copy(stock[1], 'stock.pth')
    shutil.copytree(scenes, 'annotations')
    Path('photos').mkdir()
    shutil.copy(scenes / 'images/val_00001.png', 'photos')
    for name, *arguments in commands(*WALK):
        if name != 'export' or importlib.util.find_spec('mmdeploy'):
            capfd.readouterr()
            run(*shortened(name, *arguments))
            assert name not in QUIET or 0 < len(''.join(capfd.readouterr()).splitlines()) <= 40
    assert Path('run/compare/report.html').exists() and Path('run/predict/counts.csv').exists()


def test_the_commands_of_the_results_run(clone, scenes, trained, monkeypatch):
    """Tiny models stand for the files that the page describes."""
    monkeypatch.setattr(scenes_command, 'SPLITS', dict(train=4, val=2, test=2))
    paper = as_paper(tiny_config(scenes, 'work_dirs/paper', length=2))
    paper.dump('idnet.py')
    paper.model.roi_head.update(rin=None, loss_rin=None)
    paper.model.test_cfg.rcnn.nms, paper.work_dir = dict(type='LDPP'), 'work_dirs/continued'
    del paper.default_hooks['two_phase']
    for name in ('continued.py', 'lddp.py'):
        paper.dump(name)
    table = dict(classes=CLASSES, similarity=np.eye(3).tolist())
    Path('traffic.json').write_text(json.dumps(table))
    written = {
        'work_dirs/mask/iter_1900.pth': 'work_dirs/mask/iter_3.pth',
        **dict.fromkeys(['load_from=CONTINUED.pth', 'LDDP.pth'], 'work_dirs/continued/iter_2.pth'),
        'IDNET.pth': 'work_dirs/paper/iter_2.pth',
    }
    short = ['train_cfg.max_iters=3', 'default_hooks.two_phase.rin_begin=2']
    done = commands(*WALK)
    for name, *arguments in (c for c in commands('docs/results.md') if c not in done):
        for word in written.keys() & arguments:
            shutil.copy(written[word], word.removeprefix('load_from='))
        run(name, arguments + ['--cfg-options', *short] * ('work_dirs/mask' in arguments))
    assert len(list(Path().glob('**/report.html'))) == 2


def test_no_other_page_has_commands():
    covered = {ROOT / page for page in (*WALK, 'docs/results.md')}
    assert not [line for page in PAGES if page not in covered for line in lines_of(page)]


@pytest.mark.parametrize('page', [*PAGES, ROOT / 'CHANGELOG.md'], ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for name, anchor in re.findall(r'\]\((?!http)([^)#]*)#?([^)]*)\)', page.read_text()):
        target = page.parent / (name or page.name)
        assert target.exists(), name
        if anchor:
            headings = re.findall(r'^#+ (.*)', target.read_text(), re.M)
            assert anchor in [re.sub(r'[^\w -]', '', h.lower()).replace(' ', '-') for h in headings]
