from fedsentry.cli import main

main()
