"""Hooks, the optimizer and the model wrapper that a training run needs."""

from .distributed import PhasedDataParallel
from .fast_resume import FastResumeHook
from .muon import MuonAdamW
from .preflight import PreflightHook
from .two_phase import TwoPhaseHook

__all__ = ['FastResumeHook', 'MuonAdamW', 'PhasedDataParallel', 'PreflightHook', 'TwoPhaseHook']
