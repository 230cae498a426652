"""Values as a JSON document with a few large arrays beside it.

JSON's own types stand for themselves. Any other value is an object whose "type" names one of the
given `Codec`s, and whose other keys are its parts. So reading calls only those codecs' functions:
nothing is imported, looked up or evaluated because a document names it.
"""

import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

# Larger arrays are stored in binary.
MOST_INLINE = 1000
_DTYPE = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)|(datetime|timedelta)64\[\w{1,2}\]")


class Codec(NamedTuple):
    """How one type is stored.

    Attributes
    ----------
    name : str
        Its "type" in a document.
    cls : type
    parts : callable
        From a value to its parts, by name.
    build : callable
        From those parts, as keyword arguments, to the value.
    has_identity : bool
        Whether a value that is held in several places is stored once, and comes back as one.
    """

    name: str
    cls: Any
    parts: Callable[[Any], dict[str, Any]]
    build: Callable[..., Any]
    has_identity: bool = False


class UnknownToThisRelease(ValueError):
    """A document holds a type, a field or a name that only a later release can have written."""


def look_up[Entry](table: Mapping[str, Entry], name: str, what: str) -> Entry:
    """The entry of a closed list that a document names."""
    if name not in table:
        raise UnknownToThisRelease(f"the {what} {name!r}")
    return table[name]


def write_document(value: Any, codecs: Sequence[Codec]) -> tuple[str, dict[str, np.ndarray]]:
    """Return the JSON of a value, and the flat arrays that it refers to by name."""
    arrays: dict[str, np.ndarray] = {}
    # The values are held, since Python gives a freed object's `id` to the next.
    numbered: dict[int, tuple[int, Any]] = {}

    def written(value: Any) -> Any:
        if _is_json(value):
            return value
        if isinstance(value, list):
            return [written(item) for item in value]
        if isinstance(value, np.ndarray) and _DTYPE.fullmatch(str(value.dtype)):
            return written_array(value)
        if id(value) in numbered:
            return {"same_as": numbered[id(value)][0]}
        codec = next((each for each in (*codecs, *_BASIC) if isinstance(value, each.cls)), None)
        if codec is None:
            raise ValueError(
                f"The model holds {value!r}, and a file cannot hold a {type(value).__name__}. If "
                "that is a label or a column's name, convert those to text or numbers, and fit "
                "again."
            )
        node: dict[str, Any] = {"type": codec.name}
        if codec.has_identity:
            node["id"] = len(numbered)
            numbered[id(value)] = node["id"], value
        return node | {key: written(part) for key, part in codec.parts(value).items()}

    def written_array(array: np.ndarray) -> dict[str, Any]:
        node = {"type": "array", "dtype": str(array.dtype), "shape": array.shape}
        flat = array.ravel().view(np.int64) if array.dtype.kind in "mM" else array.ravel()
        if flat.size <= MOST_INLINE:
            return node | {"values": written(flat.tolist())}
        name = f"array_{len(arrays)}"
        arrays[name] = flat
        return node | {"variable": name}

    return json.dumps(written(value), allow_nan=False, separators=(",", ":")), arrays


def read_document(text: str, arrays: Mapping[Any, Any], codecs: Sequence[Codec]) -> Any:
    """The value that `write_document` was given."""
    by_name = {codec.name: codec for codec in (*codecs, *_BASIC)}
    numbered: dict[int, Any] = {}

    def array(dtype: str, shape: list[int], values: Any = None, variable: Any = None) -> np.ndarray:
        if not _DTYPE.fullmatch(dtype):
            raise UnknownToThisRelease(f"the dtype {dtype!r}")
        return np.asarray(values if variable is None else arrays[variable], dtype).reshape(shape)

    by_name["array"] = Codec("array", np.ndarray, vars, array)

    def read(node: dict[str, Any]) -> Any:
        """JSON calls this on each object, from the innermost outwards."""
        if "same_as" in node:
            return numbered[node["same_as"]]
        codec, number = look_up(by_name, node.pop("type"), "type"), node.pop("id", None)
        value = codec.build(**node)
        if number is not None:
            numbered[number] = value
        return value

    return json.loads(text, object_hook=read)


def _is_json(value: Any) -> bool:
    if isinstance(value, np.generic):
        return isinstance(value, np.str_)
    if isinstance(value, float):
        return math.isfinite(value)
    return value is None or isinstance(value, int | str)


def _object_array(items: list[Any], shape: Sequence[int]) -> np.ndarray:
    return np.fromiter(items, object, len(items)).reshape(shape)


_BASIC = (
    Codec("scalar", np.generic, lambda x: {"array": np.asarray(x)}, lambda array: array[()]),
    Codec("float", float, lambda x: {"text": repr(x)}, lambda text: float(text)),
    Codec("tuple", tuple, lambda x: {"items": list(x)}, lambda items: tuple(items)),
    Codec(
        "mapping",
        Mapping,
        lambda x: {"items": [list(pair) for pair in x.items()]},
        lambda items: dict(items),
    ),
    Codec(
        "object_array",
        np.ndarray,
        lambda x: {"items": x.ravel().tolist(), "shape": list(x.shape)},
        _object_array,
    ),
)
