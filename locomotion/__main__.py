from locomotion.cli import main

main()
