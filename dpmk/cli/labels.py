"""The options with which a stage takes its labels from a table."""

import functools
from typing import Annotated, Any

from typer import Option

import dpmk
from dpmk.cli.options import Text
from dpmk.errors import InputError

labelling = functools.partial(Option, rich_help_panel="Labels and groups")
JoinColumn = Annotated[
    Text,
    labelling(
        metavar="COLUMN",
        help="The table's column that names the sets.",
        show_default="id, or the first",
    ),
]
JoinOn = Annotated[
    Text,
    labelling(
        metavar="id|group",
        help="Whether the table has a row for each set or each group.",
        show_default="id",
    ),
]


def _label_table(
    labels: Annotated[
        Text, labelling(metavar="TABLE", help="Use this table's labels, not the stored ones.")
    ] = None,
    label_column: Annotated[Text, labelling(metavar="COLUMN", help="Its column of labels.")] = None,
    group_column: Annotated[Text, labelling(metavar="COLUMN", help="Its column of groups.")] = None,
    join_column: JoinColumn = None,
    join_on: JoinOn = None,
    encoding: Annotated[
        Text, labelling(metavar="NAME", help="Its text encoding.", show_default="utf-8")
    ] = None,
) -> Any:
    columns = label_column, group_column, join_column, join_on, encoding
    if labels is None:
        if any(columns):
            raise InputError("The options that describe a table need one, given with --labels.")
        return None
    return dpmk.LabelTable(labels, *columns)


Labels = Annotated[Any, _label_table]
"""A LabelTable for `labels_for`, or None."""
