from popkit.tools.cli import main

main(prog_name="popkit")
