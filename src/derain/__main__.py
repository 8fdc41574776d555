from derain.cli import main

main()
