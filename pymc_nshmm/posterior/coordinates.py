"""Coordinates that answer to the user's own labels, and that netCDF can hold.

netCDF holds numbers, text and dates with no zone. For any other labels, such as zoned dates,
periods, intervals or tuples, the coordinate's values are their `storable` form and its pandas
index is the user's. So ``sel``, ``resample`` and ``to_series`` work in the user's terms.
"""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from xarray.indexes import PandasIndex

from pymc_nshmm.spec.timeline import storable
from pymc_nshmm.upstream.xarray_labels import ConvertedLabels


def with_labels[Result: (xr.Dataset, xr.DataArray)](
    result: Result, labels: Mapping[Any, Any]
) -> Result:
    """Give each of these dims of `result` its labels."""
    for dim, given in labels.items():
        index = _simplest(given).rename(dim)
        if _is_plain(index):
            result = result.assign_coords({dim: index})
        else:
            # Aligning fails in xarray 2025.9 unless `coord_dtype` is one of numpy's.
            labelled = _LabelIndex(index, dim, coord_dtype=np.dtype(object))
            result = result.assign_coords(xr.Coordinates.from_xindex(labelled))
    return result


def along(dim: Hashable, labels: pd.Index, places: Any = slice(None)) -> xr.Variable:
    """``labels[places]`` as a coordinate along `dim` that is not its index."""
    index = _simplest(labels)
    if _is_plain(index):
        return xr.Variable((dim,), index.to_numpy()[places])
    return _StoredLabels(index[places]).to_variable(xr.Variable, (dim,), time_attributes(index))


def storable_values(values: np.ndarray) -> np.ndarray:
    """An array of any shape, with labels that netCDF cannot hold in their `storable` form."""
    if values.dtype != object:
        return values
    codes, labels = pd.factorize(values.ravel())
    index = _simplest(labels)
    return (index.to_numpy() if _is_plain(index) else storable(index))[codes].reshape(values.shape)


def time_attributes(index: pd.Index) -> dict[str, str]:
    """What `storable` drops from stamps, for whoever reads the file."""
    if isinstance(index, pd.PeriodIndex):
        return {"period": index.freqstr}
    return {} if getattr(index, "tz", None) is None else {"time_zone": str(index.tz)}


def _simplest(labels: Any) -> pd.Index:
    """The labels in the dtype that their values share."""
    if isinstance(labels, pd.DatetimeIndex | pd.PeriodIndex) or (
        isinstance(labels, pd.Index) and labels.dtype != object and _is_plain(labels)
    ):
        return labels
    return pd.Index(list(labels), tupleize_cols=False)


def _is_plain(index: pd.Index) -> bool:
    """Whether netCDF holds these labels as they are."""
    if isinstance(index.dtype, np.dtype) and index.dtype != object:
        return True
    return index.inferred_type == "string"


class _StoredLabels(ConvertedLabels):
    """A pandas index whose values, as an array, are storable."""

    __slots__ = ()
    convert = storable


class _LabelIndex(PandasIndex):
    """Selects by the user's labels, or by the coordinate's own values."""

    __slots__ = ()

    def create_variables(self, variables: Any = None) -> Any:
        ((name, plain),) = super().create_variables(variables).items()
        attrs = time_attributes(self.index) | plain.attrs
        data = _StoredLabels(self.index)
        return {name: data.to_variable(xr.IndexVariable, plain.dims, attrs, plain.encoding)}

    def sel(self, labels: dict[Any, Any], method: Any = None, tolerance: Any = None) -> Any:
        (label,) = labels.values()
        stored = PandasIndex(storable(self.index), self.dim)
        if isinstance(label, xr.DataArray) and label.dtype.kind == stored.coord_dtype.kind:
            return stored.sel(labels, method, tolerance)
        try:
            return super().sel(labels, method, tolerance)
        except KeyError:
            # A stamp with no zone must not pass for one in UTC.
            if getattr(self.index, "tz", None) is not None:
                raise
            return stored.sel(labels, method, tolerance)
