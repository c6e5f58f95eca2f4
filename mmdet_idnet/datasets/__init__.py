"""Annotation files, a data set that reads them, and generated scenes."""

from .dataset import AnnotationDataset

__all__ = ['AnnotationDataset']
