"""The product's story on generated scenes: a stock detector, `retrofit`, and before and after."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

from ..config_text import config_text
from ..console import log_to, say
from ..datasets.scenes import SPLITS, write_scenes
from ..engine.progress import ProgressHook
from ..engine.runner import careful
from ..errors import InputError
from ..evaluation.comparison import HEAVY_OVERLAP, Comparison
from ..evaluation.examples import COLOURS, SIDE, close_ups, only_found_by
from ..evaluation.methods import STOCK
from ..evaluation.tables import as_text, headline, method_rows, verdict
from ..files import write_text
from ..zoo import config_path
from .compare import run_comparison
from .loading import read_config
from .retrofit import Options, retrofit
from .run_folder import RunFolder

_CONFIG = 'faster-rcnn_tiny_demo.py'
_SHOWN = 4
STEPS = 2200  # of the retrofit: under a third of its default, so that the demo takes five minutes


def draw(comparison: Comparison, path: Path) -> None:
    """The largest and most overlapped of the objects that only IDNet+ finds, and the totals."""
    results = comparison.results
    ours, titles = results['shipped'], headline(results)
    won, lost = (only_found_by(comparison, *pair) for pair in ((ours, STOCK), (STOCK, ours)))
    rows = {STOCK: 'Before: NMS', ours: f'After: {ours}'}
    figure = Figure(figsize=(2.5 * _SHOWN, 6.3), layout='constrained')
    grid = figure.subplots(len(rows), _SHOWN, subplot_kw=dict(xticks=[], yticks=[]))
    for column, example in zip(grid.T, close_ups(comparison, won, list(rows), _SHOWN)):
        for axes, marks in zip(column, example.marks.values()):
            axes.imshow(example.pixels[..., ::-1], extent=(0, SIDE, SIDE, 0))
            for kind, (x1, y1, x2, y2), _, _ in marks:
                style = dict(color=COLOURS[kind], linestyle='--' if kind == 'missed' else '-')
                axes.add_patch(Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, lw=2.5, **style))
    for axes, title in zip(grid[:, 0], rows.values()):
        axes.set_ylabel(title, size=14)
    keys = [Patch(color=colour, label=kind) for kind, colour in COLOURS.items()]
    figure.legend(handles=keys, loc='outside upper center', ncols=4, frameon=False, fontsize=12)
    before, tuned, after = (results['methods'][method]['heavily_overlapped'] for method in titles)
    figure.supxlabel(
        f'Shown: the largest and most overlapped of the {len(won)} objects won. {len(lost)} were '
        f'lost.\nIn all {results["report"]["images"]} test scenes, at equal precision, NMS finds '
        f'{before["found"]} of the {after["objects"]} objects that overlap by more than '
        f'{HEAVY_OVERLAP} IoU,\ntuned {list(titles)[1]} {tuned["found"]}, and {ours} '
        f'{after["found"]}.',
        size=12,
    )
    figure.savefig(path, dpi=90)


def _is_demo(work_dir: Path) -> bool:
    """Its scenes come first, so an interrupted demo may have nothing else."""
    only_scenes = [path.name for path in work_dir.iterdir()] == ['scenes']
    started = (work_dir / 'scenes/images/train_00001.png').exists()
    return started and (only_scenes or (work_dir / _CONFIG).exists())


def demo(
    work_dir: Path, options: dict | None = None, steps: int = STEPS, device: str | None = None
) -> None:
    work_dir = work_dir.absolute()
    data, config, folder = work_dir / 'scenes', work_dir / _CONFIG, RunFolder(work_dir / 'idnet')
    if work_dir.is_dir() and any(work_dir.iterdir()) and not _is_demo(work_dir):
        raise InputError(f"{work_dir} holds files that are not the demo's: choose another folder")
    settings, paths = Options(iters=steps, device=device, overwrite=True), {}
    say('1/4 Generating scenes of overlapping objects')
    for seed, (split, count) in enumerate(SPLITS.items()):
        paths[f'{split}_evaluator.ann_file'] = str(write_scenes(data, split, count, seed))
        paths[f'{split}_dataloader.dataset.data_root'] = str(data)
    del paths['train_evaluator.ann_file']
    written = read_config(config_path(_CONFIG), {**paths, **(options or {})})
    write_text(config, config_text(written), overwrite=True)
    log_to(work_dir / 'demo.log')

    say('2/4 Training a small stock Faster R-CNN, to stand for your detector')
    written.work_dir = str(work_dir / 'stock')
    runner = careful(device=device, overwrite=True).from_cfg(written)
    runner.register_hook(ProgressHook('Training', lines=1))
    runner.train()
    checkpoint = (work_dir / 'stock/last_checkpoint').read_text()

    say('3/4 mmdet-idnet retrofit')
    print(retrofit(read_config(config), checkpoint, folder.path, settings))

    say('4/4 mmdet-idnet compare')
    comparison = run_comparison(
        read_config(folder.config), str(folder.model), work_dir, device=device, overwrite=True
    )
    draw(comparison, work_dir / 'demo.png')
    results = comparison.results
    say(
        f'\n{as_text(method_rows(results, headline(results)))}\n\n{verdict(results)}\n\n'
        f'Picture: {work_dir / "demo.png"}\nReport:  {work_dir / "report.html"}\n'
        f'Model:   {folder.config} {folder.model}'
    )
