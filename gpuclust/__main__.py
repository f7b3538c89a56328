from gpuclust.cli import app

app(prog_name="gpuclust")
