"""Classes that join whichever stock class a config names, and so keep its parameters' names."""

import functools
from typing import Any

from mmdet.registry import MODELS
from torch import nn

from ..errors import InputError


def registered_class(name: str | type) -> type:
    found = MODELS.get(name) if isinstance(name, str) else name
    if not isinstance(found, type):
        raise InputError(f'{name!r} is not a registered model class. Is it in custom_imports?')
    return found


@functools.cache
def _joined(mixin: type, stock: type) -> type:
    members = dict(mixin_class=mixin, stock_class=stock, __module__=mixin.__module__)
    return type(stock)(f'{mixin.__name__}[{stock.__name__}]', (mixin, stock), members)


def _blank(mixin: type, stock: type) -> Any:
    return object.__new__(_joined(mixin, stock))


class StockMixin(nn.Module):
    """`Mixin(stock='RTMDet', ...)` is an instance of both the mixin and `RTMDet`."""

    default_stock: str | None = None
    mixin_class: type
    stock_class: Any

    def __new__(cls, *_: Any, stock: str | type | None = None, **__: Any) -> Any:
        if 'stock_class' in vars(cls):
            return object.__new__(cls)
        stock = stock or cls.default_stock
        if stock is None:
            raise InputError(f"{cls.__name__} needs `stock`, the name of the detector's own class")
        return _blank(cls, registered_class(stock))

    def __init__(self, stock: str | type | None = None, **settings: Any) -> None:
        super().__init__(**settings)

    def __reduce_ex__(self, protocol: Any) -> tuple:
        """For deepcopy and pickle, which cannot find a class that was made at run time."""
        return _blank, (self.mixin_class, self.stock_class), self.__dict__

    def stock_view(self, **attributes: Any) -> Any:
        """A plain instance of the stock class with the same weights, and with these attributes.

        Stock code then runs with other settings, while the module itself is never changed and
        so stays safe to share between threads.
        """
        view = object.__new__(self.stock_class)
        vars(view).update(vars(self), **attributes)
        return view
