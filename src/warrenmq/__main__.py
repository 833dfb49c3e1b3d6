from warrenmq.cli.main import main

main()
