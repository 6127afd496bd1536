"""The stages of a fitted imputer. Each predicts distributions for some of the cells that are still missing."""
