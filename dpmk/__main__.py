from dpmk.cli.app import main

main()
