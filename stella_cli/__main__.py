from stella_cli.commands.app import main

main()
