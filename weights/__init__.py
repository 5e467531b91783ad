"""The bundled UNet checkpoint and the list of published ones."""
