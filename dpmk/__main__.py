from dpmk.cli.app import run

run()
