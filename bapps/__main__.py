from bapps.cli import main

main()
