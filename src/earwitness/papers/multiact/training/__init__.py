"""Recipes for the models of Zhang et al., and the way from them into `describe`."""
