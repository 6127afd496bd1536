from unmiss.cli import main

main()
