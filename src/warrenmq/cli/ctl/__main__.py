from warrenmq.cli.ctl.main import main

main()
