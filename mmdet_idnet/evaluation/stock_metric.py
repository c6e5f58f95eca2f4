"""MMDetection's CocoMetric, made to go by class names.

On its own it takes label n for the nth category of the file, and its table of classes takes the
ids to be in rising order. Neither need hold over AnnotationDataset.
"""

import inspect
import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmdet.evaluation import CocoMetric
from mmengine.logging import print_log

from ..datasets import AnnotationDataset
from ..datasets.annotations import Annotations, Category
from ..datasets.readers import id_key
from ..datasets.records import leaves
from ..errors import InputError
from .average_precision import coco_truth
from .truth import ImageTruth


class StockMetric:
    """Runs CocoMetric with `options` on the results that another metric gathers."""

    def __init__(self, options: dict) -> None:
        unknown = options.keys() - inspect.signature(CocoMetric).parameters.keys()
        if unknown:
            raise InputError(f'Neither CrowdMetric nor CocoMetric has a setting {sorted(unknown)}')
        try:
            self.metric = CocoMetric(**options)
        except KeyError as error:
            raise InputError(f'CrowdMetric: {error.args[0]}') from error
        self.options = options

    def result(self, sample: dict) -> dict:
        """One image's detections in the stock form, masks included."""
        self.metric.process({}, [dict(sample, instances=())])
        return self.metric.results.pop()[1]

    def write(
        self, results: Sequence[dict], annotations: Annotations, classes: list[str], prefix: str
    ) -> None:
        """The stock result files, with the annotation file's own ids."""
        self.metric.cat_ids = _require_ids(
            annotations.category_ids(classes), classes, annotations.path
        )
        ids = {image.id: image.coco_id for image in annotations.images if image.coco_id is not None}
        results = [dict(r, img_id=ids.get(id_key(r['img_id']), r['img_id'])) for r in results]
        files = self.metric.results2json(results, prefix)
        print_log(f'Wrote {", ".join(dict.fromkeys(files.values()))}', 'current')

    def scores(
        self, results: Sequence[dict], truths: Sequence[ImageTruth], classes: list[str]
    ) -> dict[str, float]:
        """The stock figures, under their stock names. The truth is renumbered in label order."""
        masks = 'segm' in self.metric.metrics
        content = coco_truth(truths, len(classes), masks).content
        if masks and not all(record['segmentation'] for record in content['annotations']):
            raise InputError("metric='segm' needs an ann_file with a segmentation for every object")
        content['categories'] = [dict(id=n, name=name) for n, name in enumerate(classes, 1)]
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / 'truth.json'
            path.write_text(json.dumps(content))
            metric = CocoMetric(str(path), **self.options)
        metric.dataset_meta = dict(classes=classes)
        pairs: list = [({}, dict(result, img_id=n)) for n, result in enumerate(results, 1)]
        values = metric.compute_metrics(pairs)
        return {f'{CocoMetric.default_prefix}/{key}': value for key, value in values.items()}


def _require_ids(ids: list, classes: Sequence[str], source: object) -> list:
    absent = [name for name, category in zip(classes, ids) if category is None]
    if absent:
        raise InputError(f'{source} has no category {absent}, so results have no id for it')
    return ids


def align_stock_metrics(evaluator: Any, dataset: Any) -> None:
    """Gives each plain CocoMetric over an AnnotationDataset the file's id for each label."""
    leaf = next(leaves(dataset))
    if not isinstance(leaf, AnnotationDataset):
        return
    classes = list(leaf.metainfo['classes'])
    for metric in filter(lambda metric: isinstance(metric, CocoMetric), evaluator.metrics):
        coco, source = metric._coco_api, "CocoMetric's ann_file"
        if coco is not None:
            listed = [
                Category(key, str(entry['name']), len(coco.cat_img_map.get(key, ())))
                for key, entry in coco.cats.items()
            ]
            ids = Annotations(Path(source), 'coco', categories=listed).category_ids(classes)
            metric.cat_ids = _require_ids(ids, classes, source)
            if metric.classwise and not metric.format_only and ids != sorted(ids):
                raise InputError(
                    "CocoMetric's classwise table would misname the classes, as metainfo.classes "
                    "is not in the order of their ids. Use type='CrowdMetric', which takes the "
                    'same settings.'
                )
        elif metric.format_only:  # otherwise it scores against the samples, whose ids are labels
            metric.cat_ids = _require_ids(leaf.cat_ids, classes, leaf.ann_file)
