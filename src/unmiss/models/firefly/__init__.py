"""A deep autoencoder with firefly search."""
