"""The commands that answer questions from a kernel."""

from typer import Typer

from dpmk.cli.predict import predict
from dpmk.cli.retrieve import retrieve
from dpmk.cli.svm import svm

commands = Typer()
for command in (retrieve, svm, predict):
    commands.command()(command)
