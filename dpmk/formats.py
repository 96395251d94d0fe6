"""The kinds of file that dpmk reads. Each has a file of its name in `ingest/readers`."""

from typing import NamedTuple

IMAGES, ARRAYS, TABLES, SETS, TEXTS = "images", "arrays", "tables", "sets", "texts"


class Format(NamedTuple):
    gives: str
    """What its reader yields, which decides the options that apply."""
    endings: str


_PHOTOS = ".jpg .jpeg .jpe .jfif .jp2 .webp"
FORMATS = {
    "images": Format(IMAGES, f"{_PHOTOS} .png .bmp .tif .tiff .gif .pgm .ppm .pnm .pbm"),
    "numpy": Format(ARRAYS, ".npy .npz"),
    "matlab": Format(ARRAYS, ".mat"),
    "hdf5": Format(ARRAYS, ".h5 .hdf5 .hdf .nc"),
    "zarr": Format(ARRAYS, ".zarr"),
    "torch": Format(ARRAYS, ".pt .pth"),
    "safetensors": Format(ARRAYS, ".safetensors"),
    "anndata": Format(ARRAYS, ".h5ad"),
    "vecs": Format(ARRAYS, ".fvecs .bvecs"),
    "text": Format(TABLES, ".csv .tsv .tab .txt .dat .data .xyz .csv.gz .tsv.gz .txt.gz .csv.zip"),
    "parquet": Format(TABLES, ".parquet .pq"),
    "arrow": Format(TABLES, ".arrow .feather"),
    "arff": Format(TABLES, ".arff"),
    "colmap": Format(SETS, ".db .sqlite .sqlite3"),
    "libpmk": Format(SETS, ".psl"),
    "fcs": Format(SETS, ".fcs"),
    "points": Format(SETS, ".ply .off .pcd"),
    "prose": Format(TEXTS, ".md"),
}
KINDS = {ending: kind for kind, own in FORMATS.items() for ending in own.endings.split()}
"""The format that each ending stands for."""

_OF_RAW_DATA = (
    ".svs .ndpi .mrxs .scn .czi .vsi .bif .svslide .isyntax .qptiff .ome.tif .ome.tiff .dcm .nii "
    ".nii.gz .heic .raw .wav .mp3 .flac .mp4 .avi .mov .pdf .html .xml .json .pkl .obj .stl .las"
)
_ENDINGS = sorted([*KINDS, *_OF_RAW_DATA.split()], key=len, reverse=True)


def without_endings(name: str) -> str:
    """Less those of real kinds of file, as in "a.svs.h5". The "left" of "P19.left" is none."""
    while "." in name and (found := next(filter(name.lower().endswith, _ENDINGS), None)):
        name = name[: -len(found)]
    return name
