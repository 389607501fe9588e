from patchforge.cli.main import main

main()
