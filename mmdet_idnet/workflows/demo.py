"""Trains a small IDNet+ on generated scenes, and shows it beside NMS on unseen ones."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

from ..config_text import config_text
from ..datasets.scenes import SPLITS, write_scenes
from ..errors import InputError
from ..evaluation.comparison import Comparison
from ..evaluation.examples import COLOURS, marks_of
from ..evaluation.methods import NMS
from ..files import write_text
from ..zoo import config_path
from .compare import run_comparison, summary
from .loading import read_config
from .stock_tools import run_stock_tool

_CONFIG = 'idnet-plus_tiny_demo.py'
_SHOWN = 5


def draw(comparison: Comparison, path: Path) -> None:
    """The most crowded test scenes: chosen by their labels, not by who wins."""
    heavy = [-(truth.overlap > 0.5).sum() for truth in comparison.split.truths]
    images = np.argsort(heavy, kind='stable')[:_SHOWN]
    figure = Figure(figsize=(2.3 * _SHOWN, 5.3), layout='constrained')
    rows = {NMS: 'Tuned NMS', 'IDPP': 'IDNet+ (IDPP)'}
    for axes_row, (method, title) in zip(figure.subplots(2, _SHOWN), rows.items()):
        axes_row[0].set_ylabel(title)
        for axes, image in zip(axes_row, images):
            pixels = comparison.split.image(image)[..., ::-1]
            axes.imshow(pixels, extent=(0, pixels.shape[1], pixels.shape[0], 0))
            marks = marks_of(comparison, method, image)
            for kind, (x1, y1, x2, y2), _, _ in marks:
                style = dict(color=COLOURS[kind], linewidth=1 if kind == 'found' else 2)
                axes.add_patch(Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, **style))
            found = sum(mark.kind == 'found' for mark in marks)
            axes.set(
                xticks=[],
                yticks=[],
                xlabel=f'{found} of {len(comparison.split.truths[image])} found',
            )
    keys = [Patch(color=colour, label=kind) for kind, colour in COLOURS.items()]
    figure.legend(handles=keys, loc='outside lower center', ncols=len(keys), frameon=False)
    figure.savefig(path, dpi=90)


def _is_demo(work_dir: Path) -> bool:
    """Its scenes come first, so an interrupted demo may have nothing else."""
    only_scenes = [path.name for path in work_dir.iterdir()] == ['scenes']
    started = (work_dir / 'scenes/images/train_00001.png').exists()
    return started and (only_scenes or (work_dir / _CONFIG).exists())


def demo(work_dir: Path, options: dict | None = None, device: str | None = None) -> str:
    """Returns the text to show at the end."""
    work_dir = work_dir.absolute()
    data, config = work_dir / 'scenes', work_dir / _CONFIG
    if work_dir.is_dir() and any(work_dir.iterdir()) and not _is_demo(work_dir):
        raise InputError(f"{work_dir} holds files that are not the demo's: choose another folder")
    print('1/3 Generating synthetic scenes', flush=True)
    paths = {}
    for seed, (split, count) in enumerate(SPLITS.items()):
        paths[f'{split}_evaluator.ann_file'] = str(write_scenes(data, split, count, seed))
        paths[f'{split}_dataloader.dataset.data_root'] = str(data)
    del paths['train_evaluator.ann_file']
    cfg = read_config(config_path(_CONFIG), {**paths, **(options or {})})
    write_text(config, config_text(cfg), overwrite=True)

    print('2/3 Training the detector, and then its RIN', flush=True)
    run_stock_tool(
        'train', [str(config), '--work-dir', str(work_dir)], device=device, overwrite=True
    )
    checkpoint = (work_dir / 'last_checkpoint').read_text()

    print('3/3 Tuning every method on val, and scoring it on test', flush=True)
    comparison = run_comparison(cfg, checkpoint, work_dir, device=device, overwrite=True)
    draw(comparison, work_dir / 'demo.png')
    return (
        f'\nSynthetic scenes. {summary(comparison)}\n\n'
        f'Picture: {work_dir / "demo.png"}\nReport:  {work_dir / "report.html"}\n'
        f'Model:   {config} {checkpoint}'
    )
