"""The netCDF file of a saved fit: a trace's groups, and one more that holds the model."""

import os
import shutil
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path
from secrets import token_hex
from typing import Any

import h5py
import xarray as xr

from pymc_nshmm.builder.saving.document import UnknownToThisRelease, read_document, write_document
from pymc_nshmm.builder.saving.records import CODECS, FORMAT

GROUP, FORMAT_ATTRIBUTE = "pymc_nshmm", "pymc_nshmm_format"
_SIGNATURE = b"\x89HDF\r\n\x1a\n"


def write_file(trace: xr.DataTree, contents: dict[str, Any], path: Path) -> None:
    """Write a trace and the model's `contents`. On any failure the path is left as it was."""
    text, arrays = write_document(contents, CODECS)
    tree = trace.copy()
    tree.attrs = tree.attrs | {FORMAT_ATTRIBUTE: FORMAT}
    tree[GROUP] = xr.Dataset(
        {name: (f"{name}_entry", array) for name, array in arrays.items()},
        attrs={"model": text, "sha256": _digest(text), "written_by": version("pymc-nshmm")},
    )
    # Checksums, so that damage is found. Paths and codes shrink a hundredfold, and floats hardly.
    encoding = {
        node.path: {
            name: {"fletcher32": True, "zlib": array.dtype.kind != "f"}
            for name, array in node.data_vars.items()
            if array.dtype.kind in "biuf" and array.ndim and array.size
        }
        for node in tree.subtree
    }
    try:
        # In memory first: HDF5 does not recover from a full disk.
        image = tree.to_netcdf(engine="h5netcdf", encoding=encoding)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"The trace holds something that netCDF cannot. Drop it, or make it text. {error}"
        ) from error
    _replace(path.resolve(), image)


def _replace(path: Path, image: memoryview) -> None:
    """Write beside the path, and rename once all is on the disk."""
    partial = path.with_name(f".{token_hex(8)}.partial")
    try:
        with partial.open("xb") as file:
            if path.exists():
                shutil.copymode(path, partial)
            file.write(image)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(
            error.errno, f"Nothing was saved: {error.strerror or error}", str(path)
        ) from error
    finally:
        partial.unlink(missing_ok=True)


def read_file(path: Path) -> tuple[xr.DataTree, dict[str, Any]]:
    """The trace and the contents that `write_file` was given. The file is closed again."""
    with path.open("rb") as file:
        start = file.read(len(_SIGNATURE))
    if not _SIGNATURE.startswith(start):
        raise ValueError(f"{path} is not a saved fit, nor any netCDF-4 file. {_FOREIGN}")
    try:
        # The format comes first, since a later one may be laid out in any way.
        with h5py.File(path) as file:
            number = file.attrs.get(FORMAT_ATTRIBUTE)
            number, has_model = None if number is None else int(number.item()), GROUP in file
        if number is not None and number <= FORMAT and has_model:
            with xr.open_datatree(path, engine="h5netcdf") as opened:
                trace = opened.load()
    except (OSError, RuntimeError, KeyError, ValueError, AttributeError) as error:
        raise _damaged(path, error) from error
    if number is not None and number > FORMAT:
        raise _newer(path, f"has format {number}, and this release reads up to format {FORMAT}")
    if number is None or not has_model:
        raise ValueError(
            f"{path} is not a saved fit: it holds no model. {_FOREIGN} A trace from to_netcdf "
            "opens with az.from_netcdf; build its model again, and save the two together."
        )
    group = trace[GROUP].to_dataset()
    del trace[GROUP], trace.attrs[FORMAT_ATTRIBUTE]
    try:
        if _digest(group.attrs["model"]) != group.attrs["sha256"]:
            raise ValueError("the model does not match its checksum")
        return trace, read_document(group.attrs["model"], group, CODECS)
    except UnknownToThisRelease as error:
        raise _newer(path, f"holds {error}, which this release does not know") from None
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise _damaged(path, error) from error


_FOREIGN = "load reads only what pymc_nshmm.save wrote."


def _digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()


def _damaged(path: Path, error: Exception) -> ValueError:
    return ValueError(f"{path} is truncated or damaged. Copy or save it again. The cause: {error}")


def _newer(path: Path, cause: str) -> ValueError:
    return ValueError(
        f"{path} was saved by a newer release of pymc-nshmm: it {cause}. Upgrade from "
        f"{version('pymc-nshmm')} to load it. az.from_netcdf still opens its draws."
    )
