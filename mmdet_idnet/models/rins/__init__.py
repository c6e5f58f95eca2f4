from .convolutional import RIN
from .second_look import SecondLookRIN

__all__ = ['RIN', 'SecondLookRIN']
