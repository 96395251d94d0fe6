import typer

from dpmk.cli.learn import learn

commands = typer.Typer()
commands.command()(learn)
