"""Flow cytometry: a tube is a set of events. Gains and log scales are applied, as FCS asks."""

from collections.abc import Iterator

import numpy as np

from dpmk.errors import import_extra
from dpmk.ingest.findings import Finding, FoundSet, Note
from dpmk.ingest.options import Options
from dpmk.ingest.source_file import SourceFile
from dpmk.labels.tables import column_name

flowio = import_extra("flowio", "fcs")

_NO_MEASUREMENTS = ("time", "event_length", "event #")


def read(file: SourceFile, options: Options) -> Iterator[Finding]:
    tube = flowio.FlowData(file.path)
    events, names = tube.as_array(), [column_name(name) for name in tube.pnn_labels]
    kept = [
        n for n, name in enumerate(names) if options.feature_columns or name not in _NO_MEASUREMENTS
    ]
    for place in sorted(set(range(len(names))) - set(kept)):
        yield Note(f"Left out the channel {tube.pnn_labels[place]!r}.")
    # A marker may be on another detector in the next tube, so it names the column if it can.
    markers = [column_name(own) or name for own, name in zip(tube.pns_labels, names, strict=True)]
    asked = map(column_name, (options.feature_columns or options.ignore_columns or "").split(","))
    if len(set(markers)) == len(markers) and not (set(names) - set(markers)).intersection(asked):
        names = markers
    events = events.astype(np.float64 if tube.data_type.upper() == "D" else np.float32, copy=False)
    yield FoundSet(file.id, events.take(kept, axis=1), columns=tuple(names[n] for n in kept))
