"""NetCDF and Zarr files, laid out as ArviZ expects, and ArviZ's own files."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mixwell.errors import StorageError
from mixwell.quantity import Quantity
from mixwell.results.files.foreign import foreign_record
from mixwell.results.files.netcdf import read_netcdf, write_netcdf
from mixwell.results.fit import Fit
from mixwell.results.layout import Layout
from mixwell.results.manifest import describe, restore
from mixwell.results.record import Record
from mixwell.results.tree import Group, Names, as_tree, fit_groups

if TYPE_CHECKING:
    import xarray as xr

_MANIFEST = "mixwell_manifest"
_OWN_GROUP = "mixwell"


def write_tree(fit: Fit, path: Path, zarr: bool) -> None:
    record, names = fit.record, Names(as_files=zarr)
    groups = fit_groups(fit, names)
    # Sampler state is one run of bytes, so that no library's conversions can touch a bit of it.
    state = {name: np.asarray(array) for name, array in record.sampler_arrays.items()}
    own = {"state": np.frombuffer(b"".join(a.tobytes() for a in state.values()), np.uint8)}
    unkept = np.flatnonzero(fit.layout.per_column(not q.kept for q in record.quantities))
    for name, rows in ("unkept", record.draws), ("warmup_unkept", record.warmup_draws):
        if rows is not None and len(unkept):
            own[name] = np.asarray(rows[:, :, unkept])
    if record.starts is not None:
        own["starts"] = record.starts
    groups[_OWN_GROUP] = Group(
        {name: ([f"{name}_{i}" for i in range(array.ndim)], array) for name, array in own.items()}
    )
    manifest = describe(record) | {
        "renamed": names.changed,
        "stat_names": list(record.stats),
        "state": [[name, array.dtype.str, array.shape] for name, array in state.items()],
    }
    attributes = {
        "mixwell_format": manifest["format"],
        "mixwell_version": manifest["version"],
        "seed": str(record.seed),
        _MANIFEST: json.dumps(manifest),
    }
    if zarr:
        tree = as_tree(groups)
        tree.attrs = attributes
        tree.to_zarr(path, consolidated=False, zarr_format=3)
    else:
        write_netcdf(path, groups, attributes)


def read_tree(path: Path) -> Record:
    if path.is_file() and (own := read_netcdf(path)):
        return _read_own(*own)
    import xarray as xr

    options: dict[str, Any] = {"engine": "h5netcdf"}
    if path.is_dir():
        _refuse_pickle(path)
        options = {"engine": "zarr", "consolidated": False}
    with xr.open_datatree(path.resolve(), decode_timedelta=False, **options) as tree:
        if _MANIFEST in tree.attrs:
            groups = {name: node.to_dataset().variables for name, node in tree.children.items()}
            return _read_own(groups, tree.attrs)
        return _read_arviz(tree, path)


def _refuse_pickle(path: Path) -> None:
    """Zarr lets an array name Python's pickle as its codec, and reading it would run code."""

    def codecs(entry: dict[str, Any]) -> dict[str, Any]:
        if entry.get("id") == "pickle" or entry.get("name") == "numcodecs.pickle":
            raise StorageError(f"{path} holds pickled objects, which mixwell does not open.")
        return entry

    for folder in path.iterdir():
        for pattern in ("**/.zarray", "**/zarr.json") if folder.is_dir() else ():
            for file in folder.glob(pattern):
                json.loads(file.read_bytes(), object_hook=codecs)


def _read_own(groups: Mapping[str, Mapping[Any, Any]], attributes: Mapping[Any, Any]) -> Record:
    manifest = json.loads(attributes[_MANIFEST])
    quantities = restore(manifest, draws=None).quantities
    layout, own = Layout(quantities), groups[_OWN_GROUP]

    def values(group: str, name: str) -> np.ndarray:
        return np.asarray(groups[group][manifest["renamed"].get(name, name)])

    def rows(group: str, unkept: str) -> np.ndarray:
        leading = len(groups[group]["chain"]), len(groups[group]["draw"])
        kept = layout.per_column(quantity.kept for quantity in quantities)
        arrays = {quantity.name: values(group, quantity.name) for quantity in layout.kept}
        packed = Layout(layout.kept).pack(arrays, leading)
        if kept.all():
            return packed
        whole = np.empty((*leading, len(kept)))
        whole[..., kept], whole[..., ~kept] = packed, np.asarray(own[unkept])
        return whole

    state, content, offset = {}, np.asarray(own["state"]).tobytes(), 0
    for name, dtype, shape in manifest["state"]:
        array = np.frombuffer(content, dtype, int(np.prod(shape)), offset)
        state[name], offset = array.reshape(shape).copy(), offset + array.nbytes
    has_warmup = "warmup_posterior" in groups
    return restore(
        manifest,
        draws=rows("posterior", "unkept"),
        stats={name: values("sample_stats", name) for name in manifest["stat_names"]},
        starts=np.asarray(own["starts"]) if "starts" in own else None,
        warmup_draws=rows("warmup_posterior", "warmup_unkept") if has_warmup else None,
        sampler_arrays=state,
    )


def _read_arviz(tree: xr.DataTree, path: Path) -> Record:
    posterior = _sampled(tree.children.get("posterior", tree))
    if not posterior:
        raise StorageError(f"{path} has no posterior variables with dimensions chain and draw.")
    quantities = []
    for name, array in posterior.items():
        dims = tuple(map(str, array.dims[2:]))
        labels = {dim: tuple(array[dim].to_index().tolist()) for dim in dims if dim in array.coords}
        quantities.append(Quantity(name, array.shape[2:], dims=dims, labels=labels))
    leading = next(iter(posterior.values())).shape[:2]
    draws = Layout(quantities).pack({k: array.values for k, array in posterior.items()}, leading)
    stats = _sampled(tree.children["sample_stats"]) if "sample_stats" in tree.children else {}
    return foreign_record(
        draws, quantities, {k: array.values for k, array in stats.items() if array.shape == leading}
    )


def _sampled(node: xr.DataTree) -> dict[str, xr.DataArray]:
    return {
        str(name): array.transpose("chain", "draw", ...)
        for name, array in node.data_vars.items()
        if {"chain", "draw"} <= set(array.dims) and array.dtype.kind in "biuf"
    }
