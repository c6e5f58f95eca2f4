"""Crowd sets, crowd metrics and the comparison of post-processes."""

from .metric import CrowdMetric

__all__ = ['CrowdMetric']
