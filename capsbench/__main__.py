from capsbench.cli.main import app

app(prog_name="capsbench")
