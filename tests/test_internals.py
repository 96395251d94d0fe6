"""Names that our dependencies do not promise to keep. A failure says which file to mend."""

import importlib
import operator
import re
from pathlib import Path

import numba
import pytest

import dpmk

PACKAGE = Path(dpmk.__file__).parent
NAMES = {
    "pyramid/native/numba_internals.py": [
        "numba:config.CPU_FEATURES",
        "numba.core.caching:CompileResultCacheImpl.rebuild",
        "numba.core.caching:CompileResultCacheImpl.reduce",
        "numba.core.caching:CompileResultCacheImpl.locator",
        "numba.core.caching:NullCache.load_overload",
        "numba.core.cgutils:get_item_pointer",
        "numba.core.cgutils:get_or_insert_function",
        "numba.core.codegen:JITCPUCodegen.magic_tuple",
        "numba.core.cpu:CPUTargetOptions._nrt",
        "numba.core.cpu:CPUTargetOptions.no_cfunc_wrapper",
        "numba.core.cpu:CPUTargetOptions.no_cpython_wrapper",
        "numba.core.serialize:dumps",
    ],
    "cluster/dask_internals.py": [
        "distributed:Scheduler.get_ncores",
        "distributed:Scheduler.identity",
        "distributed:Client.sync",
        "distributed:Client.loop",
        "distributed.comm.inproc:global_manager._ip",
        "distributed.system:MEMORY_LIMIT",
        "distributed.utils:silence_logging_cmgr",
    ],
    "storage/files/zarr_internals.py": [
        "zarr.core.metadata:ArrayV2Metadata.encode_chunk_key",
        "zarr.core.metadata:ArrayV3Metadata.encode_chunk_key",
        "zarr.core.metadata:ArrayV3Metadata.to_dict",
        "fsspec.implementations.asyn_wrapper:AsyncFileSystemWrapper",
    ],
}


@pytest.mark.parametrize(("file", "name"), [(f, name) for f in NAMES for name in NAMES[f]])
def test_a_private_name_is_still_there(file, name):
    module, attribute = name.split(":")
    try:
        operator.attrgetter(attribute)(importlib.import_module(module))
    except (ImportError, AttributeError) as error:
        pytest.fail(f"{name} has moved, so dpmk/{file} must follow: {error}")


def test_numba_still_takes_its_cache_from_where_we_put_ours():
    cache = numba.njit(lambda: 0)._cache
    assert hasattr(cache, "load_overload"), "Mend dpmk/pyramid/native/numba_internals.py."


def test_no_other_file_imports_from_inside_a_dependency():
    inside = re.compile(
        r"^\s*(from|import) (numba\.core|zarr\.core|distributed\.\w+)", re.MULTILINE
    )
    users = [file for file in PACKAGE.rglob("*.py") if inside.search(file.read_text("utf-8"))]
    assert {file.relative_to(PACKAGE).as_posix() for file in users} <= NAMES.keys()
