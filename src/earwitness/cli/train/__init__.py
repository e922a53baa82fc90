"""`earwitness train`: one module per family of recipes."""

import typer

from earwitness.cli.train import captioning, detector, hierarchy, multiact, narrator, teaching

app = typer.Typer(no_args_is_help=True, help="Train a model. Most recipes need the train extra.")
for family in (detector, teaching, narrator, hierarchy, captioning, multiact):
    app.add_typer(family.app)
