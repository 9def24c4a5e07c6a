from surecall.cli import main

main()
