from cropmap.cli import main

main()
