"""`earwitness train`: one module per family of recipes."""

import typer

from earwitness.cli.train import captioning, detector, hierarchy, multiact, narrator

app = typer.Typer(no_args_is_help=True, help="Train a model. Most recipes need the train extra.")
for family in (detector, narrator, hierarchy, captioning, multiact):
    app.add_typer(family.app)
